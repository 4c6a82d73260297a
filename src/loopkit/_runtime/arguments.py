"""Checks the arguments that a program gives to `Runtime`, and makes requests of them."""

import math
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from os import PathLike
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, TypeAlias, cast, get_args

import attrs

from loopkit._language.errors import InvalidError, suggest, to_retry_on
from loopkit._language.limits import Limit, read_limit
from loopkit._language.naming import digest_of
from loopkit._language.plain import is_instance
from loopkit._language.policy import to_age, to_amount
from loopkit._language.results import Results
from loopkit._language.statuses import Status
from loopkit._runtime.map import MAP_STEP, Items, name_of, over_function, over_pipeline
from loopkit._runtime.projects import Projects
from loopkit._runtime.request import Request
from loopkit._store.prune import Pruning
from loopkit._work.options import Options

if TYPE_CHECKING:
    from uuid import UUID

AnyPath = str | PathLike[str]
AnyPipeline = AnyPath | Mapping[str, Any]
RunId: TypeAlias = "str | UUID"
Labels = Mapping[str, str | int | bool]


def read_limits(given: Mapping[str, Any] | None) -> list[Limit]:
    if not isinstance(given, Mapping | None):
        raise TypeError("limits takes a mapping, such as {'crm': {'rate': '50/s'}}.")
    try:
        return [read_limit(*it) for it in (given or {}).items()]
    except ValueError as error:
        raise InvalidError(str(error)) from None


def read_grace(grace: Any) -> float:
    if type(grace) not in (int, float) or not 0 <= grace <= math.inf:
        raise TypeError(f"grace takes a number of seconds, 0 or more, not {grace!r}.")
    return float(grace)


def refuse_text_as_items(items: Any) -> None:
    if isinstance(items, str | bytes | PathLike):
        raise InvalidError(
            "items takes a list or another iterable, not text or a path. For files, give "
            'Path(folder).glob("*"), and for one item, a list of it.'
        )


def read_labels(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError("labels takes a mapping, such as {'tenant': 'acme'}.")
    labels = {name: _text_if_uuid(value) for name, value in (given or {}).items()}
    for name, value in labels.items():
        if not (isinstance(name, str) and isinstance(value, str | int)):
            raise TypeError(
                f"the label {name!r} needs text as its name, and text or a whole number."
            )
    return labels


def read_statuses(given: Any) -> Collection[str]:
    known = get_args(Status)
    statuses = known if given is None else [given] if isinstance(given, str) else [*given]
    for status in statuses:
        if status not in known:
            raise TypeError(f"there is no status {status!r}.{suggest(status, known)}")
    return statuses


def read_pruning(keep: Any, older_than: Any, any_status: bool, cache: bool) -> Pruning:
    if keep is not None and (type(keep) is not int or keep < 0):
        raise TypeError(f"keep takes a whole number, 0 or more, not {keep!r}.")
    try:
        if isinstance(older_than, timedelta):
            age: float | None = older_than.total_seconds()
        else:
            age = None if older_than is None else to_age(older_than)
    except ValueError as error:
        raise TypeError(f"older_than: {older_than!r} {error}.") from None
    if not (pruning := Pruning(keep, age, any_status, cache)).is_complete:
        raise TypeError("give keep or older_than to delete runs, or cache=True for cached results.")
    return pruning


def _text_if_uuid(value: Any) -> Any:
    return str(value) if is_instance(value, "uuid", "UUID") else value


def new_request(
    vars: Mapping[str, Any] | None = None,
    var_set: str | None = None,
    run_id: "RunId | None" = None,
    max_parallel: int | None = None,
    refresh: bool = False,
    update: bool = False,
    labels: Labels | None = None,
    budget: float | None = None,
    **options: Any,
) -> Request:
    """Return one that says how to run, and not yet what."""
    if max_parallel is not None and (type(max_parallel) is not int or max_parallel < 1):
        raise InvalidError(f"max_parallel must be a whole number, 1 or more, not {max_parallel!r}.")
    try:
        options["budget"] = None if budget is None else to_amount(budget)
    except ValueError as error:
        raise InvalidError(f"budget: {budget!r} {error}.") from None
    return Request(
        None,
        None,
        vars=vars or {},
        var_set=var_set,
        run_id=cast("str | None", _text_if_uuid(run_id)),
        labels=read_labels(labels),
        options=Options(
            max_parallel=max_parallel, refreshed=time() if refresh else 0, updates=update, **options
        ),
    )


def of_pipeline(request: Request, projects: Projects, pipeline: AnyPipeline) -> Request:
    if isinstance(pipeline, Mapping):
        return attrs.evolve(request, root=projects.root, source=pipeline)
    root, file = projects.locate(pipeline if isinstance(pipeline, str) else Path(pipeline))
    return attrs.evolve(request, root=root, source=file)


def of_function(
    request: Request,
    projects: Projects,
    function: Callable[..., Any],
    items: Callable[[], Items],
    keys: Mapping[str, Any],
    typed: Results | None = None,
) -> Request:
    request = of_pipeline(request, projects, over_function(function, items, keys, typed))
    request = attrs.evolve(request, name=MAP_STEP, function=function, body=name_of(function))
    return _with_retry_on(request, keys)


def of_rows(
    request: Request, projects: Projects, body: AnyPipeline, items: Items, keys: Mapping[str, Any]
) -> Request:
    request, source = of_pipeline(request, projects, body), over_pipeline(items, keys)
    request = attrs.evolve(request, source=source, inner=request.source, body=digest_of(body))
    return _with_retry_on(request, keys)


def _with_retry_on(request: Request, keys: Mapping[str, Any]) -> Request:
    given = keys.get("retry_on")
    return request if given is None else attrs.evolve(request, retry_on=to_retry_on(given))
