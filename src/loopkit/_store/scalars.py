"""The values that JSON lacks, such as dates and paths, as text that gives them back."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any

_NANOSECONDS = re.compile(r"\.\d{7}")
_MICROSECOND = timedelta(microseconds=1)


def spell(value: Any) -> tuple[str, dict[str, str]]:
    """Return the name of a plain value's type, and the fields that stand for the value."""
    if isinstance(value, datetime):
        # A `ZoneInfo` has a key, and one of pytz a zone.
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        return "datetime", {"text": value.isoformat(), **({"zone": zone} if zone else {})}
    if isinstance(value, (date, time)):
        return "date" if isinstance(value, date) else "time", {"text": value.isoformat()}
    if isinstance(value, timedelta):
        whole = timedelta(value.days, value.seconds, value.microseconds) // _MICROSECOND
        return "timedelta", {"text": str(whole * 1000 + getattr(value, "nanoseconds", 0))}
    if isinstance(value, bytes):
        return "bytes", {"text": base64.b64encode(value).decode()}
    name = (
        "decimal" if isinstance(value, Decimal) else "path" if isinstance(value, Path) else "uuid"
    )
    return name, {"text": str(value)}


def read(name: str, fields: Mapping[str, str]) -> Any:
    """Undo `spell`."""
    value = READERS[name](fields["text"])
    return _in_zone(value, fields["zone"]) if "zone" in fields else value


def _in_zone(moment: datetime, name: str) -> datetime:
    """The offset alone stays on a machine that lacks the zone, or has other rules for it."""
    from zoneinfo import ZoneInfo

    with suppress(KeyError, ValueError):
        for fold in (0, 1):
            zoned = moment.replace(tzinfo=ZoneInfo(name), fold=fold)
            if zoned.utcoffset() == moment.utcoffset():
                return zoned
    return moment


def _datetime(text: str) -> Any:
    if text == "NaT":  # In format 1.
        return None
    if _NANOSECONDS.search(text):
        with suppress(ImportError):
            return import_module("pandas").Timestamp(text)
    return datetime.fromisoformat(text)


def _timedelta(nanoseconds: str) -> Any:
    microseconds, rest = divmod(int(nanoseconds), 1000)
    if rest:
        with suppress(ImportError):
            return import_module("pandas").Timedelta(int(nanoseconds))
    return timedelta(microseconds=microseconds)


READERS: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "datetime": _datetime,
    "time": time.fromisoformat,
    "timedelta": _timedelta,
    "decimal": Decimal,
    "bytes": base64.b64decode,
    "path": Path,
    "uuid": lambda text: import_module("uuid").UUID(text),
    # The types that a secret can have.
    "binary": os.fsencode,
    "str": str,
    "int": int,
    "float": float,
}
