"""The actions that read, write and list files."""

import errno
import glob
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import dropwhile
from pathlib import Path
from typing import Any, Literal

import loopkit
from loopkit import ActionError, Table, Template
from loopkit._builtin.tables.options import check_options, require_usable
from loopkit._builtin.tables.text_file import TextFile, explain_read_errors

_Unit = Literal["day", "week", "month"]

_SMALL_TEXT = 64 * 1024
_CODE = re.compile(r"(%[-_0^#]?)(.)")
_COUNT_OR_SINCE = "give exactly one of count and since, to say how far back the dates go."


@loopkit.action("file.read", read_only=True, reread=True, check=check_options)
def file_read(ctx: loopkit.Context, filename: Template, encoding: str = "utf-8") -> str:
    """Read a file as text, with its line ends as they are."""
    require_usable(encoding=encoding)
    return TextFile(ctx.path(filename), str(filename), encoding).text()


@loopkit.action("file.write", check=loopkit.OutputFile.check)
async def file_write(
    ctx: loopkit.Context,
    text: Any,
    record: Template | None = None,
    filename: Template | None = None,
) -> dict[str, str]:
    """Write `text` as UTF-8, to `record` or `filename`.

    Nothing is added, not even a last newline. Bytes are written as they are, and a list or a
    mapping as JSON. The data is `path`.
    """

    def write() -> dict[str, str]:
        output = ctx.output_file(record, filename)
        with output as temporary:
            content = text if isinstance(text, bytes) else loopkit.as_text(text).encode()
            temporary.write_bytes(content)
        return {"path": output.name}

    # Records are on the journal's disk, where a small one takes less than the way to a thread.
    is_quick = record is not None and isinstance(text, str | bytes) and len(text) <= _SMALL_TEXT
    return write() if is_quick else await loopkit.to_thread(write)


@loopkit.action("files.list", read_only=True)
def files_list(ctx: loopkit.Context, pattern: Template) -> Table:
    """List the files that match a glob `pattern`, sorted by path.

    `**` stands for any depth of folders, and enters none twice. Each row has `file` (the path),
    `name`, `size` in bytes and `modified` (in UTC).
    """
    ctx.path(pattern)  # Refuses a value that leads out of its folder.
    rows = (
        {
            "file": file,
            "name": Path(file).name,
            "size": status.st_size,
            "modified": datetime.fromtimestamp(status.st_mtime, UTC),
        }
        for file, status in matching_files(ctx.project, pattern)
    )
    return ctx.table(rows, ["file", "name", "size", "modified"])


def matching_files(folder: Path, pattern: Template) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path from `folder`, and the status, of each file that a glob matches, in order."""
    text = _pattern_text(pattern, "*?[", glob.escape)
    # Two `**` can reach one file in two ways.
    for file in sorted(set(_matches(str(folder), text))):
        with explain_read_errors(file):
            try:
                status = (folder / file).stat()
            except OSError as error:
                # A link to nothing or to itself, or a file that has just been moved.
                if error.errno in (errno.ENOENT, errno.ELOOP):
                    continue
                raise
        if stat.S_ISREG(status.st_mode):
            yield file, status


def _matches(folder: str, pattern: str) -> Iterator[str]:
    """Match as `glob` does, except that `**` does not follow links round and round."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern, root_dir=folder)  # noqa: PTH207
        return
    at = parts.index("**")
    rest = list(dropwhile(lambda part: part == "**", parts[at:]))
    before, after = "/".join([*parts[:at], ""]), "/".join(rest or ["*"])
    tops = _matches(folder, before) if before else [""]
    for top in tops:
        for name, path in _folders(Path(folder, top).resolve()):
            yield from (f"{top}{name}{file}" for file in _matches(path, after))


def _folders(top: Path) -> Iterator[tuple[str, str]]:
    """Yield the name from `top`, and the real path, of `top` and each folder below it, once.

    Links come last, so that a folder is listed under its own name if it has one there.
    """
    seen = set(map(str, top.parents))
    waiting = deque([("", str(top))])
    while waiting:
        name, path = waiting.popleft()
        if path in seen:
            continue
        seen.add(path)
        yield name, path
        with suppress(OSError), os.scandir(path) as entries:  # As in `glob`.
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.appendleft((f"{name}{entry.name}/", entry.path))
                elif entry.is_symlink() and Path(target := os.path.realpath(entry)).is_dir():
                    waiting.append((f"{name}{entry.name}/", target))


def _pattern_text(pattern: Template, codes: str, escape: Callable[[str], str]) -> str:
    """Join a pattern. Where its author wrote the codes, its values are names and not patterns."""
    written = "".join(part for part in pattern.parts if isinstance(part, str))
    if not any(code in written for code in codes):
        return str(pattern)
    return "".join(
        part if isinstance(part, str) else escape(loopkit.as_text(part.value))
        for part in pattern.parts
    )


def _check_by_date(step: loopkit.StepCheck) -> None:
    given = [value for name in ("count", "since") if (value := step.params.get(name)) is not None]
    if not given or (len(given) == 2 and ... not in given):
        step.refuse(_COUNT_OR_SINCE)


@loopkit.action("files.by_date", read_only=True, check=_check_by_date)
def files_by_date(
    ctx: loopkit.Context,
    pattern: Template,
    count: int | None = None,
    since: date | None = None,
    unit: _Unit = "day",
    until: date | None = None,
    only: Literal["all", "missing", "present"] = "all",
) -> Table:
    """List one file for each day, week or month, oldest first, and say whether it exists.

    `pattern` is the file's path with strftime codes. The list ends with the period that holds
    `until` (default: today), and has `count` periods or starts with the one that holds `since`.
    `only` then keeps the missing or the present files. Each row has `date` (the first day of the
    period; Monday for a week), `file` and `exists`.
    """
    ctx.path(pattern)  # Refuses a value that leads out of its folder.
    text = _with_right_year(_pattern_text(pattern, "%", lambda value: value.replace("%", "%%")))
    periods = _periods(unit, count, since, until or ctx.today)

    def rows() -> Iterator[dict[str, Any]]:
        for period in periods:
            day = _first_day(unit, period)
            file = day.strftime(text)
            with explain_read_errors(file):
                exists = (ctx.project / file).exists()
            if only == "all" or exists == (only == "present"):
                yield {"date": day, "file": file, "exists": exists}

    return ctx.table(rows(), ["date", "file", "exists"])


def _with_right_year(pattern: str) -> str:
    """Put the year of the ISO week beside `%V`, and the calendar's beside a month or a day.

    The two differ around New Year, where the wrong one names a file that is a year away.
    """
    codes = {code for _, code in _CODE.findall(pattern)}
    has_week, has_date = "V" in codes, not codes.isdisjoint("mbBhdejFDxcUW")
    if has_week == has_date or (codes & set("Yy") and codes & set("Gg")):
        return pattern
    right = {"Y": "G", "y": "g"} if has_week else {"G": "Y", "g": "y"}
    return _CODE.sub(lambda code: code[1] + right.get(code[2], code[2]), pattern)


def _periods(unit: _Unit, count: int | None, since: date | None, until: date) -> range:
    last = _period(unit, until)
    if since is not None and count is None:
        if since > until:
            raise ActionError(f"since ({since}) is after until ({until}).", retry=False)
        return range(_period(unit, since), last + 1)
    if count is None or since is not None:
        raise ActionError(_COUNT_OR_SINCE, retry=False)
    if not 0 <= count <= last + 1:
        raise ActionError(f"count must be from 0 to {last + 1:,}, not {count}.", retry=False)
    return range(last + 1 - count, last + 1)


def _period(unit: _Unit, day: date) -> int:
    """Number the days, weeks or months from 1 January of the year 1, which was a Monday."""
    if unit == "month":
        return (day.year - 1) * 12 + day.month - 1
    return (day.toordinal() - 1) // (7 if unit == "week" else 1)


def _first_day(unit: _Unit, period: int) -> date:
    if unit == "month":
        return date(period // 12 + 1, period % 12 + 1, 1)
    return date.fromordinal(period * (7 if unit == "week" else 1) + 1)
