"""The limit on how far a compressed file may expand."""

from loopkit import ActionError

_ANY_FILE_MB = 128
_TIMES_ITS_SIZE = 200


def refuse_expansion(name: str, size: int, expanded: int) -> None:
    """Raise `ActionError` if a file of `size` bytes holds too many."""
    if expanded > max(_ANY_FILE_MB * 2**20, _TIMES_ITS_SIZE * size):
        raise ActionError(
            f"{name}: the file expands past the limit of {_TIMES_ITS_SIZE} times its size, and "
            f"{_ANY_FILE_MB} MB. If you trust it, unpack it, or save it without compression.",
            retry=False,
        )
