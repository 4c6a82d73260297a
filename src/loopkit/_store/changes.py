"""What a write did to a value, in a form that can be made again or taken back.

A change is `{"was": OLD, "is": NEW}`. With `"at"`, those are only the parts of a list or a text
from that index. A mapping's is `{"keys": [[KEY, CHANGE], ...]}`, where a key that is not there
has no `was` or no `is`.
"""

from contextlib import suppress
from decimal import Decimal
from operator import indexOf, is_
from typing import Any

from loopkit._language.additions import TextDraft
from loopkit._language.sandbox import MISSING

Change = dict[str, Any]


def whole_change(old: Any, new: Any) -> Change:
    return {side: value for side, value in (("was", old), ("is", new)) if value is not MISSING}


def smallest_change(old: Any, new: Any) -> Change:
    if type(old) is type(new) is list:
        if len(old) <= len(new) and all(map(is_, old, new)):
            return addition(new[len(old) :], old)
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


def addition(part: Any, draft: Any) -> Change:
    """Return the change that `add` would make."""
    if type(part) is not dict:
        return {"at": len(draft), "was": part[:0], "is": part}
    pairs = ((key, draft.get(key, MISSING), new) for key, new in part.items())
    return {"keys": [[key, smallest_change(a, b)] for key, a, b in pairs if not is_same(a, b)]}


def add(part: Any, draft: Any) -> None:
    if type(part) is dict:
        draft.update(part)
    else:
        draft.extend(part)


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def apply(value: Any, change: Change, backwards: bool = False) -> Any:
    """Make or take back a change. Where the value has moved on, only the difference counts."""
    if "keys" in change:
        apply_to_draft(change, backwards, value := dict(value) if isinstance(value, dict) else {})
        return value
    old, new = _sides(change, backwards)
    if "at" in change:
        value = value if type(value) is type(old) else old
        if isinstance(value, str):
            return _spliced_text(value, change["at"], old, new)
        apply_to_draft(change, backwards, value := value.copy())
        return value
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


def apply_to_draft(change: Change, backwards: bool, draft: Any) -> bool:
    """Do what `apply` does, in place. Returns False if the change is not of that kind."""
    old, new = _sides(change, backwards)
    if "keys" in change and type(draft) is dict:
        for key, inner in change["keys"]:
            draft[key] = apply(draft.get(key, MISSING), inner, backwards)
            if draft[key] is MISSING:
                del draft[key]
    elif "at" in change and type(draft) is type(old) is list:
        _splice(draft, change["at"], old, new)
    elif "at" in change and type(draft) is TextDraft and old == "" and change["at"] >= len(draft):
        draft.extend(new)
    else:
        return False
    return True


def _sides(change: Change, backwards: bool) -> tuple[Any, Any]:
    old, new = change.get("was", MISSING), change.get("is", MISSING)
    return (new, old) if backwards else (old, new)


def _splice(entries: list[Any], at: int, removed: list[Any], added: list[Any]) -> None:
    if entries[at : at + len(removed)] == removed:
        del entries[at : at + len(removed)]
    else:
        for entry in removed:
            with suppress(ValueError):
                del entries[~indexOf(reversed(entries), entry)]
    entries[at:at] = added


def _spliced_text(text: str, at: int, removed: str, added: str) -> str:
    if text[at : at + len(removed)] == removed:
        return text[:at] + added + text[at + len(removed) :]
    before, _, after = text.rpartition(removed)
    return before + after + added
