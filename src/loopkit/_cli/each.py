"""The command that runs a program once for each line, file or row."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from loopkit._builtin.actions.files import matching_files
from loopkit._cli.execution import execute, run_options
from loopkit._cli.loop_options import CHOICE, EXPORT, KEYS, refuse_given, take, with_options
from loopkit._cli.placeholders import Placeholders, is_shell_text
from loopkit._cli.table_input import READER, TABLE, TableInput, require_piped_stdin
from loopkit._display import text
from loopkit._language.errors import ActionError, PipelineError, without_passwords
from loopkit._language.naming import digest_of
from loopkit._language.template import Template
from loopkit._runtime.each import LOOP_STEP, command_body, over_lines, quoted
from loopkit._runtime.export import refuse_input_as_target
from loopkit._runtime.piped import Piped
from loopkit._runtime.printing import Printing
from loopkit._runtime.request import Request
from loopkit._runtime.runtime import Runtime
from loopkit._store.state import default_state
from loopkit._work.options import Options

_ITEMS_FOLLOW = ":::"
_SCRIPT = re.compile(
    r"""[^\s'"{}<>|;&=]+\.(?:py|sh|js|mjs|pl|rb|R|awk|jq|sql)\b|^\.?\.?/[^\s{}]+"""
)
_FILLED_IN = re.compile(r"""[:=]["']?[${][^\s@&]*""")
_PARALLEL = "-j --parallel parallel"
_KEYS = {
    "-j -P --jobs --parallel parallel": {
        **KEYS[_PARALLEL],
        "help": "Items at once.  [default: the processors]",
    },
    **{names: traits for names, traits in KEYS.items() if names != _PARALLEL},
    "-n --batch batch": {
        "type": click.IntRange(1),
        "metavar": "N",
        "help": "Items for one command.",
    },
}
_INSTEAD = {
    "--joblog": "every run has a journal. For a table, give -o FILE.",
    "--results": "for a table, give -o FILE.",
    "--resume": "type: loopkit resume",
    "--resume-failed": "type: loopkit resume",
    "--halt": "give --on-error stop, and perhaps --tolerate.",
    "--delay": "give --rate, as in 2/s.",
    "--colsep": "give --from TABLE, and perhaps --delimiter.",
    "--header": "give --from TABLE.",
    "--bar": "a terminal always shows progress.",
    "--eta": "a terminal always shows progress.",
    "-a": "write < FILE, or give --from TABLE.",
    "-d": "give -0, and change the separator to NUL with tr.",
    **dict.fromkeys(("-L", "-N", "-X", "-m"), "give --batch N."),
}


class _Each(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if remedy := _INSTEAD.get(error.option_name):
                ctx.fail(f"there is no {error.option_name} here: {remedy}")
            raise


@click.command(cls=_Each, context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="COMMAND...", nargs=-1, required=True)
@click.option("-0", "--null", is_flag=True, help="Each item of stdin ends in NUL.")
@click.option("--from", "table", type=TABLE, metavar="TABLE", help="Take the rows of a table.")
@click.option("--glob", "patterns", multiple=True, metavar="PATTERN", help="Take these files.")
@click.option("-k", "--keep-order", is_flag=True, help="Print in the order of the input.")
@click.option("--tag", is_flag=True, help="Put the item and a tab before each line.")
@with_options(EXPORT, _KEYS)
@click.option("--cache", is_flag=True, help="Reuse the output of an equal command.")
@click.option("--creates", metavar="PATH", help="Run only if this file is missing; write {target}.")
@click.option("--run-id", metavar="ID", help="Name the run. If it exists, only the rest runs.")
@click.option("-I", "marker", hidden=True)
@click.option("-r", "--no-run-if-empty", is_flag=True, hidden=True, expose_value=False)
@with_options(CHOICE, READER)
@run_options
def each(
    words: Sequence[str],
    null: bool,
    table: Path | None,
    patterns: Sequence[str],
    keep_order: bool,
    tag: bool,
    export: Path | None,
    cache: bool,
    creates: str | None,
    run_id: str | None,
    marker: str | None,
    state_dir: Path | None,
    **options: Any,
) -> None:
    """Run a command for each line, file or row.

    The items are the lines of stdin, unless --from, --glob or ::: gives them. One argument with a
    space in it is shell text. Options end where the command begins.

    \b
    In the command, and in --creates:
      {}    the item           {/}   its last part     {#}       its number
      {.}   without suffix     {//}  its folder        {COLUMN}  a cell
      {/.}  its stem           With none of them, the item comes last.

    \b
    Examples:
      find . -name '*.log' | loopkit each -j 8 gzip {}
      loopkit each --from tenants.csv -o out.xlsx curl -fsS {url}
    """
    words, listed = _split_items([*words])
    words = [it.replace(marker, "{}") for it in words] if marker else words
    keys: dict[str, Any] = {"parallel": _processors(), "on_error": "finish"}
    keys |= take(options, _KEYS) | take(options, CHOICE)
    reader = take(options, READER)
    if keys.get("batch") == 1:
        del keys["batch"]
    if sum(map(bool, (null, table, patterns, listed is not None))) > 1:
        raise click.UsageError("Give one source of items: -0, --from, --glob or :::.")
    if table is None:
        refuse_given(reader, "needs --from TABLE")

    def request(runtime: Runtime) -> Request:
        root = Path.cwd()
        formats = runtime._host.projects.registry(root).catalog.formats
        rows = TableInput(table, reader, formats, export) if table else None
        holders = Placeholders(rows.columns if rows else None, "batch" in keys, creates is not None)
        # A batch's number does not say which items a file was made of, and the cache does.
        step = _command_step(words, holders, cache or bool(creates and "batch" in keys), creates)
        if key := keys.get("key"):
            keys["key"] = _key(key, rows)
        if rows:
            source, piped = rows.pipeline(root, keys | command_body(step)), rows.piped
        else:
            names = _matches(patterns, export) if patterns else listed
            piped = _stdin(export) if names is None else _as_pipe(names)
            separator = "\0" if null or names is not None else "\n"
            source = over_lines(separator, keys | command_body(step))
        for stray in holders.strays:
            text.warn(
                f"{{{stray}}} is neither a column nor a placeholder here, and stays as it is."
            )
        typed = shlex.join(words) if len(words) > 1 else words[0]
        title, fixed = without_passwords(typed), _FILLED_IN.sub("", typed)
        return Request(
            root,
            {"description": title, **source},
            name=LOOP_STEP,
            body=digest_of([title, creates]),
            run_id=run_id,
            export=export,
            piped=piped,
            printing=Printing(keep_order, tag),
            holds_password=without_passwords(fixed) != fixed,
            options=Options(reopens=True),
        )

    try:
        execute(request, state_dir or default_state(), **options)
    except PipelineError as error:
        raise PipelineError(*map(_for_the_command_line, error.problems)) from None


def _for_the_command_line(problem: str) -> str:
    """The check speaks of a pipeline's file, and its remedies are for one."""
    if not problem.startswith(place := f"<{LOOP_STEP}>: "):
        return problem
    problem = problem.removeprefix(place)
    if problem.startswith("a value cannot stand"):
        return (
            f"{problem.partition('. ')[0]}. Put it in a variable first, as in v={{}}; and write "
            """"$v". Give it to another shell as an argument: sh -c 'echo "$1"' sh {}"""
        )
    return f"--where, --key or --suspend-when: {problem}" if "expression" in problem else problem


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _split_items(words: list[str]) -> tuple[list[str], list[str] | None]:
    """Return the command, and the items that follow it, if any do."""
    marks = [at for at, word in enumerate(words) if re.fullmatch(r":{3,4}\+?", word)]
    if not marks:
        return words, None
    if len(marks) > 1 or words[marks[0]] != _ITEMS_FOLLOW or not marks[0]:
        raise click.UsageError(
            "Give a command, and then ::: once, before the items. For a file of items, write "
            "< FILE. For combinations, give a table to --from."
        )
    return words[: marks[0]], words[marks[0] + 1 :]


def _command_step(
    words: Sequence[str], holders: Placeholders, cache: bool, creates: str | None
) -> dict[str, Any]:
    if not (is_shell_text(words) or holders.are_in(words[0]) or shutil.which(words[0])):
        cause = "cannot be run as a program" if os.path.exists(words[0]) else "is not a program"  # noqa: PTH110
        raise PipelineError(
            f"'{words[0]}' {cause}. Check its name, its mode and PATH. Put quotes round the "
            "pattern of --glob, and round the whole of a command for the shell."
        )
    params: dict[str, Any] = {"command": holders.command(words), "print": True}
    step: dict[str, Any] = {"params": params}
    if cache:
        # An edit of the item's file, or of the script, must not give the old output.
        scripts = _SCRIPT.findall(" ".join(words))
        params["reads__ref"] = f"[{holders.item}, {quoted(scripts)}]"
        step["cache"] = {"ignore": ["reads"]}
    if creates is not None:
        step["creates"] = holders.text(creates, "--creates")
    return step


def _key(written: str, rows: TableInput | None) -> str:
    holders = Placeholders(rows.columns if rows else None, False, False)
    if holders.are_in(written):
        return holders.text(written, "--key")
    if rows is None and not re.search(r"\bitem\b", written):
        cause = (
            "a line has no columns. Give a part of it, such as {/}, or read a table with --from."
        )
        raise click.BadParameter(cause, param_hint="--key")
    return rows.column(written, "--key") if rows else written


def _stdin(export: Path | None) -> Piped:
    require_piped_stdin("Pipe the items to it, or give --from TABLE or --glob PATTERN.", export)
    return Piped(sys.stdin.fileno())


def _matches(patterns: Sequence[str], export: Path | None) -> list[str]:
    names: dict[str, None] = {}
    for pattern in patterns:
        try:
            found = [name for name, _ in matching_files(Path.cwd(), Template((pattern,)))]
        except ActionError as error:
            raise PipelineError(str(error)) from None
        if not found:
            text.warn(f"no file matches {pattern}.")
        # A program would take such a name for an option.
        names.update(dict.fromkeys(f"./{it}" if it.startswith("-") else it for it in found))
    if export:
        refuse_input_as_target(export, map(Path, names))
    return [*names]


def _as_pipe(names: Sequence[str]) -> Piped:
    file = click.get_current_context().with_resource(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(b"\0".join(map(os.fsencode, names)))
    file.seek(0)
    return Piped(file.fileno())
