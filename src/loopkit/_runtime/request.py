"""What a caller asks to have run, and how a journal remembers that for a resume."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from loopkit._language.errors import InputError, InvalidError, RetryOn
from loopkit._runtime.each import without_command
from loopkit._runtime.job import Job
from loopkit._runtime.piped import Piped
from loopkit._runtime.printing import Printing
from loopkit._runtime.steering import Keys
from loopkit._store.code import outline_fingerprint
from loopkit._store.codec import Codec
from loopkit._store.history import labels_of
from loopkit._store.journal import Journal
from loopkit._store.output_file import is_stream
from loopkit._store.records import stored_path
from loopkit._store.rows import RunRow
from loopkit._work.options import Options

Definition = Path | Mapping[str, Any]


@attrs.frozen(eq=False, repr=False)
class Request:
    root: Path | None
    #: The pipeline, or None to resume with the one that the journal names.
    source: Definition | None
    #: What `source` runs for each row, if that is only a wrapper. The run then bears this one's
    #: name, and `vars` are those that it declares.
    inner: Definition | None = None
    name: str = "pipeline"
    #: The function of a `map`.
    function: Callable[..., Any] | None = None
    #: Tells the function or the mapping of a `map`, or the command of `each`, from others.
    body: str | None = None
    retry_on: RetryOn | None = None
    #: Only a function that `start` was given has this.
    job: Job | None = None
    #: Whether it is refused unless the run is suspended or interrupted.
    recovers: bool = False
    labels: Mapping[str, Any] = attrs.field(factory=dict)
    vars: Mapping[str, Any] = attrs.field(factory=dict)
    #: The variables that are secrets, whether or not they are declared so.
    secret_names: frozenset[str] = frozenset()
    var_set: str | None = None
    run_id: str | None = None
    #: Whether the process moves to the project's folder.
    enters_project: bool = False
    #: These take the place of the keys of its one loop.
    keys: Keys = attrs.field(factory=dict)
    #: The keys that each loop has been given so, or by `adjust`. Later resumes keep them.
    keys_by_loop: dict[str, Keys] = attrs.field(factory=dict)
    #: The file for that loop's table.
    export: Path | None = None
    piped: Piped | None = None
    #: Only a run of `loopkit each` has this.
    printing: Printing | None = None
    #: Whether its command has one in a URL, and so is not stored.
    holds_password: bool = False
    options: Options = attrs.field(factory=Options)


@attrs.frozen(eq=False, repr=False)
class StartingValues:
    #: Those from the caller, who gave the `named` ones by name and the rest in a set.
    given: dict[str, Any]
    named: frozenset[str]
    #: Those from the environment or an expression.
    pinned: dict[str, Any]


def pack_request(request: Request, values: StartingValues, starts: int, journal: Journal) -> str:
    """Paths are relative where they can be, so that a project can move with its state folder."""
    codec, state = journal.codec, journal.folder.parent.parent
    root, export = request.root, request.export
    assert root is not None
    before = json.loads(journal.head.request) or {}

    def packed(source: Definition | None) -> str | None:
        if isinstance(source, Path):
            return codec.pack(stored_path(source, root))
        # What only Python can give, only Python can give again.
        with suppress(InputError):
            return None if request.options.results or request.function else codec.pack(source)
        return None

    stored = {
        "root": stored_path(root, state.resolve().parent),
        "source": packed(
            without_command(request.source) if request.holds_password else request.source
        ),
        "inner": packed(request.inner) if request.inner else None,
        "body": request.body,
        "outline": request.function and journal.fingerprint(outline_fingerprint(request.function)),
        "max_parallel": request.options.max_parallel,
        "budget": request.options.budget,
        "vars": codec.pack(values.given),
        "named": sorted(values.named),
        "pinned": codec.pack(values.pinned),
        "starts": starts,
        "var_set": request.var_set or before.get("var_set"),
        "updated": request.options.updated,
        "is_updating": request.options.updates and request.options.is_resumed,
        "refreshed": request.options.refreshed,
        "keys_by_loop": request.keys_by_loop,
        "export": export and not is_stream(export) and stored_path(export, root),
        "piped": request.piped is not None,
        "holds_password": request.holds_password,
        "printing": request.printing,
        "labels": labels_of(journal.head) | journal.secrets.redact_value(dict(request.labels)),
        "job": request.job and request.job.pack(journal),
    }
    return json.dumps(stored)


def stored_definitions(
    stored: Mapping[str, Any], codec: Codec, state: Path
) -> tuple[Path, Definition | None, Definition | None]:
    """Return the root, the source and the inner pipeline of a stored request, as far as it can."""
    root = state.resolve().parent / stored["root"]
    source, inner = (codec.unpack_partly(stored[key] or "null") for key in ("source", "inner"))
    return root, *(root / it if isinstance(it, str) else it for it in (source, inner))


def _is_stored(source: Definition, stored: Mapping[str, Any], codec: Codec, state: Path) -> bool:
    return isinstance(source, Path) or source == stored_definitions(stored, codec, state)[1]


def amend(journal: Journal, **fields: Any) -> None:
    """Change the stored request of a run that is under way."""
    journal.head.request = json.dumps(json.loads(journal.head.request) | fields)
    journal.save(journal.head)
    journal.flush()


def completed(request: Request, journal: Journal, state: Path) -> Request:
    """Fill in what a request to resume leaves to the journal."""
    stored, codec = json.loads(journal.head.request), journal.codec
    max_parallel = request.options.max_parallel or stored["max_parallel"]
    budget = stored.get("budget") if request.options.budget is None else request.options.budget
    options = attrs.evolve(
        request.options, max_parallel=max_parallel, budget=budget, is_resumed=True
    )
    options = attrs.evolve(
        options, updated=journal.version if options.updates else stored.get("updated", 0)
    )
    if journal.head.status != "success":  # A refresh and an update hold until then.
        refreshed = options.refreshed or stored.get("refreshed", 0)
        updates = options.updates or stored.get("is_updating", False)
        options = attrs.evolve(options, refreshed=refreshed, updates=updates)
    if options.updates and not request.var_set:
        request = attrs.evolve(request, var_set=stored.get("var_set"))
    # A command or a call that is repeated with other keys for its loop means those.
    if request.source is None or _is_stored(request.source, stored, codec, state):
        request = attrs.evolve(request, keys_by_loop=stored.get("keys_by_loop", {}))
    if request.source is not None:
        return attrs.evolve(request, options=options)
    if cause := why_only_its_program_can_resume(stored, codec):
        raise InvalidError(cause)
    root, source, inner = stored_definitions(stored, codec, state)
    printing = stored.get("printing")
    # A repeat may have died with new input, before its finished loop was opened again.
    if stored.get("piped") and journal.head.status != "success":
        options = attrs.evolve(options, reopens=True)
    return attrs.evolve(
        request,
        root=root,
        source=source,
        inner=inner,
        body=stored.get("body"),
        name=journal.head.pipeline if printing else request.name,
        export=request.export or (root / stored["export"] if stored.get("export") else None),
        piped=Piped() if stored.get("piped") else None,
        printing=Printing(*printing) if printing else None,
        options=options,
    )


def why_only_its_program_can_resume(stored: Mapping[str, Any], codec: Codec) -> str | None:
    """Return the cause and the remedy, if a stored request lacks what it is to run."""
    if stored.get("holds_password"):
        return (
            f"the command of the run {codec.run_id} holds a password, and was not stored. To go "
            f"on, repeat it with --run-id {codec.run_id}."
        )
    if stored.get("job"):
        return (
            f"the run {codec.run_id} is of the function {stored['body']}. To go on, give that "
            f"to runtime.recover, or to runtime.start with run_id='{codec.run_id}'."
        )
    if stored["source"] is None or not codec.can_unpack(stored["source"]):
        return (
            f"the run {codec.run_id} was started from Python, with what a journal cannot hold. "
            f"To resume it, make the same call with run_id='{codec.run_id}'."
        )
    return None


def is_recoverable(head: RunRow) -> bool:
    """Say this of a run that no process holds. One may have died as it was being cancelled."""
    was_cancelled = (json.loads(head.request) or {}).get("signal")
    return head.status == "suspended" or (head.status == "running" and not was_cancelled)
