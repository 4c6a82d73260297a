"""The two ends of a run at the command line: its pipe, and what it prints and exports."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from itertools import chain

from loopkit._concurrency.threads import to_thread
from loopkit._events import IterationFinished, LoopStarted
from loopkit._language.errors import ActionError, PipelineError
from loopkit._language.project import shown_path
from loopkit._runtime import export as exporting
from loopkit._runtime.each import table_of
from loopkit._runtime.printing import Printer
from loopkit._runtime.start import TopLevel
from loopkit._runtime.steering import main_loop
from loopkit._store.history import StoredRun


@asynccontextmanager
async def connected(top: TopLevel) -> AsyncIterator[None]:
    run, piped, printing = top.run, top.request.piped, top.request.printing
    with ExitStack() as exits:
        if piped:
            await piped.open(run.journal.folder, run.options.is_dry, exits)
            run.journal.events.add(LoopStarted, piped.follow)
        if printing:
            printer = Printer(printing, run)
            run.on_write = printer.write
            run.journal.events.add(IterationFinished, printer.hear)
        yield
        if printing:
            printer.close()
        if piped and top.entry.row.status != "cancelled" and not run.options.is_dry:
            await piped.keep_the_rest(partial(top.entry.log, "info", is_stored=False))


def needs_repeat(top: TopLevel) -> bool:
    """Say whether a resume would lack something that only the same command can give again."""
    piped = top.request.piped
    return top.request.holds_password or bool(piped and not (piped.is_kept and piped.is_whole))


def _exported_loop(top: TopLevel) -> str:
    remedy = "For one loop's table, type: loopkit show --step NAME -o FILE"
    return main_loop(top.scope.owner.pipeline, remedy).name


async def check_export(top: TopLevel) -> None:
    """Raises `PipelineError` if the table that the run is to write could not be."""
    if target := top.request.export:
        _exported_loop(top)
        table, root = table_of(top.request.source), top.run.project.root
        inputs = chain(
            [root / table[0]] if table else [],
            exporting.files_read(top.run.journal.database, root) if top.entry.resumes else [],
        )
        await to_thread(exporting.check_target, target, top.run.loader.catalog.formats, inputs)


async def export(top: TopLevel) -> str | None:
    """Write the table of a run that has ended. Returns the name of its loop if that fails."""
    if (target := top.request.export) is None or top.run.options.is_dry:
        return None
    name, log = _exported_loop(top), partial(top.entry.log, is_stored=False)
    warnings: list[str] = []

    def write() -> int | None:
        with closing(StoredRun(top.run.journal.folder)) as run, run.database.explaining_damage():
            run.is_live = False  # It is this process that holds it.
            loops = [step for step in run.steps_named("", name) if step.counts]
            # A loop that could not start must not empty the table of an earlier run.
            if not any(step.status == "success" or any(run.outcomes(step)) for step in loops):
                return None
            formats, root = top.run.loader.catalog.formats, top.run.project.root
            exporting.refuse_input_as_target(target, exporting.files_read(run.database, root))
            return exporting.export(run, lambda: loops, target, formats, warnings.append)

    try:
        rows = await to_thread(write)
    except (ActionError, PipelineError) as error:
        log("error", str(error))
        return name
    for warning in warnings:
        log("warning", warning)
    if rows is None:
        log("warning", f"{shown_path(target)} is not written, as no item has a row.")
    else:
        log("info", f"Wrote {rows:,} row{'s' * (rows != 1)} to {shown_path(target)}.")
    return None
