"""Binds each step, once, to its chain of handlers. No other file knows every part.

    step = record( retry( cache( creates( limit( timeout( verdict( spend( work ))))))))
    work = action | body | child
    loop = record( for each item: that same chain )

A layer that no key asks for is not in the chain.
"""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any

from loopkit._calls import dry_run, layers
from loopkit._calls.actions import call_action
from loopkit._calls.cache import cache
from loopkit._calls.creates import creates
from loopkit._calls.retry import retry
from loopkit._calls.spending import spend
from loopkit._items.opening import realign
from loopkit._kernel.children import run_child
from loopkit._kernel.loop import run_loop
from loopkit._kernel.steps import BoundBody, BoundStep
from loopkit._language.plan import Body, Call, Pipeline, Step
from loopkit._work.attempt import Attempt, Handler, Work
from loopkit._work.run import Run

# `adjust` may give a running loop a rate, which its retries must keep too.
_LIMITED = ("rate", "limit", "backend", "retries")


def bind_pipeline(pipeline: Pipeline, run: Run) -> Callable[[Work], Awaitable[Any]]:
    """Return what runs a pipeline's steps and gives its output."""
    if pipeline not in run.bound:
        run.bound[pipeline] = _bind_body(pipeline.body, run, has_frame=True).run
    return run.bound[pipeline]  # type: ignore[no-any-return]


def _bind_body(body: Body, run: Run, has_frame: bool) -> BoundBody:
    stages = [[_bind_step(step, run) for step in stage] for stage in body.stages]
    return BoundBody(body, stages, has_frame)


def _bind_step(step: Step, run: Run) -> BoundStep:
    work, loop, body = step.work, step.loop, None
    handler: Handler
    run.has_retried_parts |= not step.is_action and "retries" in step.policy
    if isinstance(work, Body):
        body = _bind_body(work, run, has_frame=loop is not None)
        handler = body.run
    elif isinstance(work, Call):
        child = partial(run_child, work.child, bind_pipeline) if work.child else None
        handler = partial(call_action, work, child)
    else:
        handler = partial(run_child, work, bind_pipeline)
    if loop is None:
        return BoundStep(step, bind_chain(handler, step, run, frozenset()), body, None)
    # A loop action may bring a default for any key, which only its call shows.
    chain = lru_cache(partial(bind_chain, handler, step, run))
    follow = partial(realign, loop) if loop.can_be_reordered else None
    return BoundStep(step, partial(run_loop, loop, chain, body), None, follow)


def bind_chain(handler: Handler, step: Step, run: Run, defaults: frozenset[str]) -> Handler:
    """Wrap a handler in the layers that a step needs, the innermost first."""
    keys = defaults | step.policy.keys()
    may_be_refused = isinstance(step.work, Call) and not step.work.action.is_free
    wanted: dict[Callable[[Handler, Attempt], Awaitable[Any]], bool] = {
        layers.track_files: isinstance(step.work, Call) and step.work.action.reread,
        spend: step.spend is not None,
        layers.verdict: step.fail_when is not None or "batch" in keys,
        dry_run.allow_unknown: run.options.is_dry,
        layers.timeout: "timeout" in keys,
        layers.limit: not (step.is_action or keys.isdisjoint(_LIMITED)),
        creates: step.creates is not None,
        cache: step.cache is not None,
        retry: "retries" in keys or (run.has_retried_parts and may_be_refused),
    }
    for layer in filter(wanted.get, wanted):
        handler = partial(layer, handler)
    return handler
