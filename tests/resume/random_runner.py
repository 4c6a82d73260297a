"""The actions of the random pipelines, and a script that runs them and dies at a given commit.

It answers each line of JSON with one. It forks for each run, as starting Python takes too long.
"""

import asyncio
import gc
import json
import os
import signal
import sys
import traceback
import zlib
from contextlib import contextmanager
from pathlib import Path

import loopkit
from loopkit._runtime.arguments import of_pipeline
from loopkit._runtime.request import Request
from loopkit._store.database import Database
from loopkit._store.redo import Redo
from loopkit._work.options import Options

KILLED = 9
tasks = {}


@loopkit.action("work")
async def work(ctx, path: str, saw: str = "", fails: int = 0, delete: Path | None = None):
    """Leave a trace outside the journal, and fail the first `fails` attempts."""
    task = tasks.setdefault(asyncio.current_task(), len(tasks))
    key = f"{zlib.crc32(ctx.idempotency_key.encode()):08x}"  # Short enough to read.
    with (ctx.project / "work.log").open("a") as log:
        print(json.dumps([path, saw, ctx.attempt, fails, key, task]), file=log)
    if delete:
        delete.unlink(missing_ok=True)
    # Unequal lengths, so that parallel items overtake each other.
    for _ in range(zlib.crc32(path.encode()) % 4):
        await asyncio.sleep(0)
    if ctx.attempt <= fails:
        raise loopkit.ActionError(f"{path} fails")
    return path


@loopkit.loop_action("loop.folder")
def list_folder(folder: Path):
    """Run once for each file in `folder`."""
    return sorted(file.name for file in folder.iterdir())


def brief(data):
    """Return a step's data. Of a loop's table, keep what no time or harmless edit changes."""
    if not isinstance(data, loopkit.Table):
        return data
    items = (row["item"]["id"] if isinstance(row["item"], dict) else row["item"] for row in data)
    return [[item, row["status"], row["output"]] for item, row in zip(items, data, strict=True)]


@loopkit.hookimpl
def loopkit_filters():
    return {"brief": brief}


HALTS = {
    "suspend": lambda handle: handle.suspend(),
    "suspend_when": lambda handle: handle._top.run.suspend("told to", lets_items_end=True),
    "drain": lambda handle: handle.interrupt(signal.SIGTERM, 60),
}
HALTS["drain and die"] = HALTS["drain"]


def stop_at(stop, handles):
    """Exit just "before" or "after" the nth commit, or halt the run. Return a list of commits."""
    commits, loop = [], asyncio.get_running_loop()
    write, transaction = Database.write, Database.transaction

    @contextmanager
    def counted():
        commits.append(None)
        if stop == ["before", len(commits)]:
            os._exit(KILLED)
        yield
        if stop == ["after", len(commits)]:
            os._exit(KILLED)
        if stop and stop[0] in HALTS and stop[1] == len(commits):
            loop.call_soon_threadsafe(HALTS[stop[0]], *handles)
        if stop == ["drain and die", len(commits) - 3]:
            os._exit(KILLED)

    @contextmanager
    def counted_transaction(*arguments, **options):
        with counted(), transaction(*arguments, **options) as connection:
            yield connection

    Database.write, Database.transaction = counted()(write), counted_transaction
    return commits


async def run(folder, stop, options):
    commits = stop_at(stop, handles := [])
    plugins = [sys.modules[__name__]]
    async with loopkit.Runtime(folder, plugins=plugins, state_dir=folder / "state") as runtime:
        redo = options.pop("redo", None)
        how = Request(None, None, run_id="r", options=Options(**options, redo=redo and Redo(redo)))
        request = of_pipeline(how, runtime._host.projects, "main")
        handles.append(runtime._host.start(request))
        try:
            result = await handles[0].result()
        except loopkit.PipelineError as error:
            return {"status": "refused", "error": str(error)}
    records = (folder / "state/runs/r/records").rglob("*.txt")
    return {
        "status": result.status,
        "error": result.error,
        "output": result.output,
        "steps": {name: [step.status, step.counts] for name, step in result.steps.items()},
        "records": sorted([file.name, file.read_text().split()] for file in records),
        "commits": len(commits),
    }


async def stored_status(folder):
    # The listener keeps the warning about a journal that is still empty off the console.
    async with loopkit.Runtime(folder, state_dir=folder / "state", on_event=[].append) as runtime:
        return next((run.status for run in await runtime.runs()), "unstarted")


def answer(folder, stop, options):
    if not (pid := os.fork()):
        try:
            signal.alarm(120)
            print(json.dumps(asyncio.run(run(folder, stop, options)), default=dict), flush=True)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code == KILLED:
        found = {"status": "killed", "stored": asyncio.run(stored_status(folder))}
        print(json.dumps(found), flush=True)
    elif code:
        print(json.dumps({"status": "crashed", "error": f"exit code {code}"}), flush=True)


if __name__ == "__main__":
    # Import here what each fork would else import for itself.
    Path("warm.csv").write_text("id,kind\na,x\n")
    read = {"action": "csv.read", "params": {"filename": "warm.csv"}}
    query = {"action": "sql.query", "params": {"query": "select {{ 1 + 1 }}"}}
    loopkit.run({"steps": [read, query]})
    gc.freeze()  # Else each fork copies the pages that its collector touches.
    for line in sys.stdin:
        folder, *order = json.loads(line)
        answer(Path(folder), *order)
