"""Makes imports quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Imports leave next to no garbage, and the looks for some would take a tenth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This makes the new objects old, without a look at each.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
