"""Binds each step, once, to its chain of handlers. No other file knows every part.

    step = record( retry( rate_limit( timeout( fail_when( action | body | child )))))
    loop = record( for each item: that same chain )

A layer that no key asks for is not in the chain.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from loopkit._kernel import dry_run, layers
from loopkit._kernel.actions import call_action
from loopkit._kernel.attempt import Handler, Work
from loopkit._kernel.children import run_child
from loopkit._kernel.loop import realign, run_loop
from loopkit._kernel.run import Run
from loopkit._kernel.steps import BoundBody, BoundStep
from loopkit._language.plan import Body, Call, Pipeline, Step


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
    if isinstance(work, Body):
        body = _bind_body(work, run, has_frame=loop is not None)
        handler = body.run
    elif isinstance(work, Call):
        child = partial(run_child, work.child, bind_pipeline) if work.child else None
        handler = partial(call_action, work, child)
    else:
        handler = partial(run_child, work, bind_pipeline)
    for layer in _layers(step, run):
        handler = partial(layer, handler)
    if loop is None:
        return BoundStep(step, handler, body, None)
    follow = partial(realign, loop) if loop.can_be_reordered else None
    return BoundStep(step, partial(run_loop, loop, handler, body), None, follow)


def _layers(step: Step, run: Run) -> list[Callable[..., Awaitable[Any]]]:
    """Return the layers that a step needs, the innermost first."""
    # A loop action may bring a default for any key, which only its call shows.
    may_have_any = step.loop is not None and isinstance(step.loop.source, Call)
    wanted = {
        layers.track_files: isinstance(step.work, Call) and step.work.action.reread,
        layers.fail_when: step.fail_when is not None,
        dry_run.allow_unknown: run.options.is_dry,
        layers.timeout: may_have_any or "timeout" in step.policy,
        layers.rate_limit: "rate" in step.policy or may_have_any,
        layers.retry: may_have_any or "retries" in step.policy,
    }
    return [layer for layer, is_wanted in wanted.items() if is_wanted]
