"""The page's requests. A GET only reads, and all else is a POST."""

import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from loopkit._cli import steering
from loopkit._cli.page import html
from loopkit._cli.ui import actions
from loopkit._cli.ui.downloads import Downloads, find_record
from loopkit._cli.ui.guard import Guard
from loopkit._cli.ui.jobs import Jobs, reading, stamp_of
from loopkit._cli.ui.launches import Launches, command_line, last_words
from loopkit._cli.ui.pulses import Pulses
from loopkit._cli.ui.run_list import RunList
from loopkit._cli.ui.run_page import Query, RunPage
from loopkit._display.text import printable
from loopkit._language.errors import InvalidError, NotFoundError, PipelineError
from loopkit._store.history import StoredRun
from loopkit._store.state import run_folder

Given = Mapping[str, str]

_MOST_ROWS = 200


def make_app(state: Path, downloads: Path) -> Guard:
    site, page = _Site(state, Downloads(downloads)), html.render("loopkit", html.LIVE)
    reads = site.runs, site.view, site.rows, site.details, site.plan, site.record, site.file
    routes = [
        Route("/", lambda _: HTMLResponse(page)),
        *(Route(f"/{it.__name__}", _endpoint(it)) for it in reads),
        *(Route(f"/{it.__name__}", _endpoint(it), methods=["POST"]) for it in (site.act, site.zip)),
        Route("/table", site.table, methods=["POST"]),
    ]
    handlers: dict[Any, Any] = {PipelineError: _problem, OSError: _problem}
    return Guard(Starlette(routes=routes, exception_handlers=handlers))


def _endpoint(answer: Callable[[Given], Any]) -> Callable[[Request], Response]:
    """Starlette calls it on a thread."""

    def endpoint(request: Request) -> Response:
        found = answer(_given(request))
        return found if isinstance(found, Response) else _json(found)

    return endpoint


def _given(request: Request) -> Given:
    if any("\0" in value for value in request.query_params.values()):
        raise InvalidError("The address holds a character that no run has.")
    return request.query_params


def _json(value: Any, status: int = 200) -> Response:
    return Response(html.to_json(value), status, media_type="application/json")


def _problem(_: Request, error: Exception) -> Response:
    text = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error)
    return _json({"problem": printable(text)}, 404 if isinstance(error, NotFoundError) else 409)


def _page_of(given: Given) -> tuple[int, int]:
    """Return the first row that is asked for, and how many."""
    numbers = [given.get("start", "0"), given.get("count", str(_MOST_ROWS))]
    if not all(it.isascii() and it.isdigit() and len(it) < 16 for it in numbers):
        raise InvalidError("The address names no page.")
    return int(numbers[0]), min(int(numbers[1]), _MOST_ROWS)


def _download(file: Path, name: str, then: BackgroundTask | None = None) -> Response:
    headers = {"Content-Security-Policy": "sandbox"}
    return FileResponse(
        file, headers=headers, media_type="application/octet-stream", filename=name, background=then
    )


class _Site:
    """`run` is the id of a top-level run, and `child` the path of one of its children, if any."""

    def __init__(self, state: Path, downloads: Downloads) -> None:
        self._state, self._downloads = state, downloads
        self._jobs, self._pulses, self._launches = Jobs(), Pulses(), Launches()
        self._list = RunList(state, self._pulses)

    def _folder(self, given: Given) -> Path:
        if not (folder := run_folder(self._state, given.get("run", ""))).is_dir():
            raise NotFoundError(f"There is no run '{folder.name}'. It may have been pruned.")
        return folder

    @contextmanager
    def _open(self, given: Given) -> Iterator[tuple[StoredRun, str]]:
        with reading(self._folder(given)) as run:
            if (child := given.get("child", "")) and not run.is_child(child):
                raise NotFoundError(f"The run {run.id} has no child {run.id}{child}.")
            yield run, child

    def runs(self, given: Given) -> Any:
        return self._list.describe(given.get("status", ""), given.get("text", ""), *_page_of(given))

    def view(self, given: Given) -> Any:
        """A page that has all of a run that is over sends its `stamp`, and gets no view again."""
        stamp = f"{stamp_of(self._folder(given))}-{self._launches.count}"
        if given.get("stamp") == stamp:
            return None
        with self._open(given) as (run, child):
            launch = self._launches.describe(run)
            view = RunPage(run, child, self._jobs).view(self._pulses)
        is_at_rest = not (run.is_live or view["isBusy"] or (launch and "isStarting" in launch))
        return view | {"launch": launch, "isHeld": run.is_live, "stamp": is_at_rest and stamp}

    def rows(self, given: Given) -> Any:
        query = Query(*(given.get(name, "") for name in Query._fields))
        with self._open(given) as (run, child):
            return RunPage(run, child, self._jobs).rows(query, *_page_of(given))

    def details(self, given: Given) -> Any:
        with self._open(given) as (run, child):
            return RunPage(run, child, self._jobs).details(given.get("path", ""))

    def plan(self, given: Given) -> Any:
        with self._open(given) as (run, _):
            plan = actions.plan(run, given.get("action", ""), given)
        command = plan.command(self._state)
        return {"effects": plan.effects, "refusal": plan.refusal, "command": command}

    def act(self, given: Given) -> Any:
        with self._open(given) as (run, _):
            plan = actions.plan(run, given.get("action", ""), given)
        if plan.refusal:
            raise InvalidError(f"{plan.refusal} {plan.command(self._state)}".strip())
        if given.get("effects") != " ".join(plan.effects):
            raise InvalidError(
                "The run has changed meanwhile, so nothing was done. Read this anew."
            )
        if plan.words[0] == "resume":
            self._launches.start(run, plan.words, plan.command(self._state))
        elif plan.words[0] == "adjust":
            done = subprocess.run(command_line(plan.words, run.folder), capture_output=True)
            if done.returncode:
                raise InvalidError(last_words(done.stderr).rpartition("Error: ")[2])
        else:  # Their commands would go on to wait for the run's end.
            steering.ask(run.folder, {"command": plan.words[0]})
        return {}

    def record(self, given: Given) -> Any:
        with self._open(given) as (run, child):
            return _download(*find_record(run, child, given.get("key", "")))

    def zip(self, given: Given) -> Any:
        with self._open(given) as (run, child):
            return {"key": self._downloads.all_records(run, child)}

    async def table(self, request: Request) -> Response:
        given = _given(request)

        def find_step() -> tuple[Path, str, str]:
            with self._open(given) as (run, child):
                # Of several steps with one name, `show --step` takes the last.
                for name, path in {step.name: step.path for step in run.steps(child)}.items():
                    if path == given.get("path"):
                        return run.folder, child, name
            raise NotFoundError("This loop has no table of its own.")

        choice = given.get("format", ""), given.get("status", "")
        key = await self._downloads.table(*await run_in_threadpool(find_step), *choice)
        return _json({"key": key})

    def file(self, given: Given) -> Any:
        file, name = self._downloads.take(given.get("key", ""))
        return _download(file, name, BackgroundTask(file.unlink))
