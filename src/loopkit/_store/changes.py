"""What a write did to a value, in a form that can be made again or taken back.

A change is `{"was": OLD, "is": NEW}`. With `"at"`, those are only the parts of a list or a text
from that index. A mapping's is `{"keys": [[KEY, CHANGE], ...]}`, where a key that is not there
has no `was` or no `is`.
"""

from decimal import Decimal
from typing import Any

from loopkit._language.sandbox import MISSING

Change = dict[str, Any]


def whole_change(old: Any, new: Any) -> Change:
    return {side: value for side, value in (("was", old), ("is", new)) if value is not MISSING}


def smallest_change(old: Any, new: Any) -> Change:
    if type(old) is type(new) is list:
        most = min(len(old), len(new))
        start = next((n for n in range(most) if not is_same(old[n], new[n])), most)
        ends = range(most - start)
        end = next((n for n in ends if not is_same(old[~n], new[~n])), len(ends))
        return {"at": start, "was": old[start : len(old) - end], "is": new[start : len(new) - end]}
    if type(old) is type(new) is str and new.startswith(old):
        return {"at": len(old), "was": "", "is": new[len(old) :]}
    if type(old) is type(new) is dict and [*new] == [key for key in old | new if key in new]:
        pairs = ((key, old.get(key, MISSING), new.get(key, MISSING)) for key in old | new)
        return {"keys": [[key, smallest_change(a, b)] for key, a, b in pairs if not is_same(a, b)]}
    return whole_change(old, new)


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def apply(value: Any, change: Change, backwards: bool = False) -> Any:
    """Make or take back a change. Where the value has moved on, only the difference counts."""
    if "keys" in change:
        value = dict(value) if isinstance(value, dict) else {}
        for key, inner in change["keys"]:
            value[key] = apply(value.get(key, MISSING), inner, backwards)
        return {key: entry for key, entry in value.items() if entry is not MISSING}
    old, new = change.get("was", MISSING), change.get("is", MISSING)
    if backwards:
        old, new = new, old
    if "at" in change:
        return _spliced(value if type(value) is type(old) else old, change["at"], old, new)
    if is_same(value, old):
        return new
    numbers = [0 if it is MISSING or it is None else it for it in (value, old, new)]
    if all(type(it) in (int, float, Decimal) for it in numbers):
        # As decimals, so that taking 0.2 off 0.3 leaves 0.1.
        now, before, after = (it if type(it) is int else Decimal(str(it)) for it in numbers)
        total = now - before + after
        return float(total) if float in map(type, numbers) else total
    if backwards and type(value) is type(old) and isinstance(old, list | dict | str):
        return apply(value, smallest_change(type(old)(), old), True) if new is MISSING else new
    return new


def _spliced(value: Any, at: int, removed: Any, added: Any) -> Any:
    if value[at : at + len(removed)] == removed:
        return value[:at] + added + value[at + len(removed) :]
    if isinstance(value, str):
        before, _, after = value.rpartition(removed)
        return before + after + added
    rest = list(value)
    for entry in removed:
        if entry in rest:
            del rest[~rest[::-1].index(entry)]
    return rest[:at] + added + rest[at:]
