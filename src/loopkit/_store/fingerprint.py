"""Fingerprints: short hashes of content, which are the same in every process.

A value is known by its data and types, a table by its rows, a file by its bytes and a function by
its code. With a run's salt, a fingerprint can be stored where the value itself must not be.
"""

import dis
import hashlib
import re
import sys
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from loopkit._language.errors import InputError
from loopkit._language.plain import plain
from loopkit._language.table import Table
from loopkit._language.values import SCALARS
from loopkit._store import scalars

_SIMPLE = frozenset({str, int, float, bool, type(None)})
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_LENGTH = 32
_SETTING = "SETTING"  # What an argument or a default goes by, so that it counts as a constant does.


def fingerprint(value: Any, salt: str = "") -> str:
    """The order of a mapping makes no difference. `1`, `1.0`, `True` and `"1"` all differ."""
    return hashlib.sha256(f"{salt}{_spelling(value)}".encode()).hexdigest()[:_LENGTH]


def _spelling(value: Any) -> str:
    kind = type(value)
    if kind in _SIMPLE:
        return ascii(value)
    if kind is dict:
        return f"{{{','.join(sorted(f'{_spelling(k)}:{_spelling(v)}' for k, v in value.items()))}}}"
    if kind is list or kind is tuple:
        return f"[{','.join(map(_spelling, value))}]"
    if kind is set or kind is frozenset:
        return f"set[{','.join(sorted(map(_spelling, value)))}]"
    if isinstance(value, Table):
        rows = hashlib.sha256()
        for row in value:
            rows.update(f"{_spelling(row)}\n".encode())
        return f"table[{rows.hexdigest()}]"
    if kind is FunctionType:
        return f"code[{_cached_code_fingerprint(value)}]"
    try:
        if type(simpler := plain(value)) is not kind:
            return _spelling(simpler)
    except InputError:
        return ascii(_ADDRESS.sub("", repr(value)))
    # A moment is the same whatever its zone is called, so only the text counts.
    name, fields = scalars.spell(value)
    return f"{name}[{fields['text']!a}]"


def file_fingerprint(path: Path, salt: str = "") -> str:
    """Raises `OSError`."""
    with path.open("rb") as file:
        return fingerprint(hashlib.file_digest(file, "sha256").hexdigest(), salt)


def code_fingerprint(function: Any, salt: str = "") -> str:
    """Covers a function's body, defaults and constants, and the user's own code that it names.

    Comments and docstrings make no difference, and installed code counts by its name.
    """
    return fingerprint(_described(function, "", (), set()), salt)


_cached_code_fingerprint = lru_cache(maxsize=256)(code_fingerprint)


def outline_fingerprint(function: Any, salt: str = "") -> str:
    """Covers what tells a function from others where its name cannot, and no state.

    That is a lambda's own code, a partial's plain arguments, and what a wrapper wraps.
    """
    if isinstance(function, partial):
        given = _described(
            (function.args, *sorted(function.keywords.items())), "", (), set(), False
        )
        return fingerprint([outline_fingerprint(function.func), given], salt)
    if not isinstance(function, FunctionType):
        return fingerprint(None, salt)
    _, body, _ = next(parts := _parts_of_function(function))
    free = function.__code__.co_freevars
    wrapped = [
        it.__qualname__ for name, it, _ in parts if name in free and isinstance(it, FunctionType)
    ]
    code = _described(body, "", (), set(), False) if function.__name__ == "<lambda>" else None
    return fingerprint([code, wrapped], salt)


def source_file(code: Any) -> Path | None:
    """Return the file of a function, class or module, if it is the user's own and not installed."""
    file = getattr(_module_of(code), "__file__", None)
    return Path(file) if file and is_own(code) else None


def is_own(code: Any) -> bool:
    """Say whether code is the user's own. That of a notebook is, though it has no file."""
    module = _module_of(code)
    package = getattr(module, "__name__", "").partition(".")[0]
    is_installed = "-packages/" in (getattr(module, "__file__", None) or "")
    return not (is_installed or package == "loopkit" or package in sys.stdlib_module_names)


def _module_of(code: Any) -> ModuleType | None:
    if isinstance(code, ModuleType):
        return code
    return sys.modules.get(getattr(code, "__module__", None) or "")


def _described(
    value: Any, name: str, attributes: tuple[str, ...], seen: set[int], is_deep: bool = True
) -> Any:
    """`name` is what code calls the value, and `attributes` are those that it may look up."""
    if type(value) in SCALARS or isinstance(value, Path | frozenset):
        return value
    if isinstance(value, tuple):
        return [_described(entry, name, attributes, seen, is_deep) for entry in value]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    # One with another name is more likely to gather results than to be a setting.
    if isinstance(value, list | dict | set):
        return value if is_deep and name.isupper() else None
    is_code = callable(value) or isinstance(value, ModuleType)
    if not is_deep or id(value) in seen or not (is_code or name.isupper()):
        return None
    seen.add(id(value))
    parts = _parts(value, attributes)
    return [_described(part, label, names, seen) for label, part, names in parts]


def _parts(code: Any, attributes: tuple[str, ...]) -> Iterator[tuple[str, Any, tuple[str, ...]]]:
    if isinstance(code, partial):
        yield _SETTING, (code.func, code.args, *sorted(code.keywords.items())), attributes
    elif isinstance(code, MethodType):
        yield "", (code.__func__, _fields(code.__self__)), attributes
    elif not is_own(code):
        yield "", (getattr(code, "__qualname__", ""), getattr(code, "__wrapped__", None)), ()
    elif isinstance(code, FunctionType):
        yield from _parts_of_function(code)
    elif isinstance(code, ModuleType):
        yield from ((name, vars(code).get(name), attributes) for name in attributes)
    else:
        members = vars(code if isinstance(code, type) else type(code)).items()
        yield from ((name, it, ()) for name, it in members if callable(it) or name.isupper())
        yield "", (getattr(code, "__wrapped__", None), _fields(code)), ()


def _fields(instance: Any) -> tuple[Any, ...]:
    """Return the plain attributes of an instance of the user's own class."""
    fields = getattr(instance, "__dict__", {}) if is_own(type(instance)) else {}
    return tuple((name, it) for name, it in sorted(fields.items()) if type(it) in SCALARS)


def _parts_of_function(function: FunctionType) -> Iterator[tuple[str, Any, tuple[str, ...]]]:
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = [it for code in codes for it in dis.get_instructions(code) if it.opname != "NOP"]
    names = tuple(dict.fromkeys(name for code in codes for name in code.co_names))
    # Jumps and nested code are given by their places, which layout changes.
    body = [
        (it.opname, "" if it.argrepr.startswith(("to ", "<code")) else it.argval) for it in steps
    ]
    defaults = function.__defaults__, *sorted((function.__kwdefaults__ or {}).items())
    yield _SETTING, (*body, defaults), ()
    state = {it.argval for it in steps if it.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    values = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # It has no value yet.
            continue
    yield from ((name, value, names) for name, value in values.items() if name not in state)
