"""Turns what a command wrote into the step's data, the log's lines and an error's quote."""

from typing import Any

import loopkit

LIMIT_MB = 64

_BYTES_AT_EACH_END = 32 * 1024
_LINES_IN_ERROR = 20
_CHARACTERS_IN_ERROR = 10_000


class CapturedOutput:
    """A command's stdout or stderr."""

    def __init__(
        self, ctx: loopkit.Context, name: str, collected: bytearray, is_printed: bool
    ) -> None:
        self._ctx, self._is_printed = ctx, is_printed
        self._name = name
        self.bytes = bytes(collected)
        collected.clear()  # A background process may keep the Process alive for the whole run.
        #: Masked before any cut, since half of a secret would not be recognised.
        self.masked = ""
        if self.bytes:
            self.masked = ctx.mask(self.bytes.decode(errors="backslashreplace")).rstrip()

    def log(self, command: str) -> None:
        whole = self.masked.encode()
        start, end = whole[:_BYTES_AT_EACH_END], whole[-_BYTES_AT_EACH_END:]
        if len(self.bytes) > LIMIT_MB * 2**20:  # Its end was cut off, perhaps inside a secret.
            whole = b"%s\n[the rest is left out]" % start
        elif (left_out := len(whole) - 2 * _BYTES_AT_EACH_END) > 0:
            whole = b"%s\n[%s bytes are left out]\n%s" % (start, f"{left_out:,}".encode(), end)
        self._ctx.log.debug("%s of %s:\n%s", self._name, command, whole.decode(errors="ignore"))

    def last_lines(self) -> str:
        lines = "\n".join(self.masked.rsplit("\n", _LINES_IN_ERROR)[-_LINES_IN_ERROR:])
        return lines if len(lines) <= _CHARACTERS_IN_ERROR else f"…{lines[-_CHARACTERS_IN_ERROR:]}"

    def data(self) -> dict[str, Any]:
        """Bytes that are no text go under another key, so that a step that wants text fails."""
        try:
            return {self._name: self.bytes.decode().removesuffix("\n")}
        except UnicodeDecodeError:
            if not self._is_printed:
                self._ctx.warn_once(
                    f"a command's {self._name} is not UTF-8, so its data has '{self._name}_bytes' "
                    f"in place of '{self._name}'. For text, convert it in the command, as with "
                    "| iconv -f WINDOWS-1252 -t UTF-8."
                )
            return {f"{self._name}_bytes": self.bytes}
