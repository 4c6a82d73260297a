"""What tells a piece of data from others of its type, whichever library it is from."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import attrs

from loopkit._language.plain import frame_rows, is_instance
from loopkit._language.sandbox import MISSING

BY_REPR = (date, time, timedelta, Decimal, PurePath, bytes, bytearray, complex, range, slice)


def content_of(value: Any) -> Any:
    """Return `MISSING` for what is no data. The parts of the result may need this in turn."""
    if isinstance(value, Enum):
        return [value.name, value.value]
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        is_flat = not value.dtype.hasobject and not hasattr(value, "mask")
        cells = hashlib.sha256(value.tobytes()).hexdigest() if is_flat else value.tolist()
        return [repr(value.dtype), [*value.shape], cells]
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "Index"):
        labels = [*value.names] if hasattr(value, "names") else [value.name, value.index]
        return [labels, repr(value.dtype), value.to_numpy()]
    if is_instance(value, "pandas", "DataFrame"):
        return [value.index, [column for _, column in value.items()]]
    if (rows := frame_rows(value)) is not None:
        return [repr(value.schema), rows]
    if isinstance(value, BY_REPR) or is_instance(value, "uuid", "UUID"):
        return repr(value)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    fields = getattr(value, "__dict__", {})
    for kind in (str, int, float):
        if isinstance(value, kind):
            return [kind.__repr__(value), fields]
    if isinstance(value, Mapping):  # Its order may count, as in a row whose cells have numbers.
        own = fields if isinstance(value, dict) else None
        return [[*map(list, value.items())], getattr(value, "default_factory", None), own]
    if isinstance(value, list | tuple | Set):
        return [set(value) if isinstance(value, Set) else [*value], fields]
    if dataclasses.is_dataclass(value):
        return {it.name: getattr(value, it.name, None) for it in dataclasses.fields(value)} | fields
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False) | fields
    if is_instance(value, "pydantic", "BaseModel"):
        return [fields, value.__pydantic_extra__, value.__pydantic_private__]
    if isinstance(value, SimpleNamespace) or is_instance(value, "argparse", "Namespace"):
        return fields
    return repr(value) if type(value).__name__ in ("NAType", "ellipsis") else MISSING


def fields_of(instance: Any) -> dict[str, Any]:
    slots = (vars(kind).get("__slots__", ()) for kind in type(instance).__mro__)
    names = [name for of_kind in slots for name in sorted(of_kind) if not name.startswith("__")]
    return {it: getattr(instance, it, None) for it in names} | dict(
        getattr(instance, "__dict__", {})
    )
