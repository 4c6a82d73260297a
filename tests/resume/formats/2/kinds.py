import uuid
from datetime import datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo


def values():
    moment = datetime(2025, 7, 1, tzinfo=ZoneInfo("Europe/Berlin"))
    return [Path("a"), uuid.UUID(int=1), time(9), timedelta(1), {2}, frozenset([3]), moment]
