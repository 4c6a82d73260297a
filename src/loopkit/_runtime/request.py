"""What a caller asks to have run, and how a journal remembers that for a resume."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from loopkit._kernel.run import Options
from loopkit._language.errors import InputError, PipelineError
from loopkit._store.codec import Codec

Source = Path | Mapping[str, Any]


@attrs.frozen(eq=False, repr=False)
class Request:
    """`source` is the pipeline, and None to resume with the one that the journal names.

    A `source` may be a wrapper that runs `inner` once for each row. The run then bears the name of
    `inner`, and `vars` are those that it declares. Those in `secret_names` are secrets, whether or
    not they are declared so. `body` tells the function or the mapping of a `map` from others.
    """

    root: Path | None
    source: Source | None
    inner: Source | None = None
    name: str = "pipeline"
    body: str | None = None
    vars: Mapping[str, Any] = attrs.field(factory=dict)
    secret_names: frozenset[str] = frozenset()
    var_set: str | None = None
    run_id: str | None = None
    options: Options = attrs.field(factory=Options)


@attrs.frozen(eq=False, repr=False)
class Inputs:
    """The values that a run began with.

    `given` came from the caller, who gave the `named` ones by name and the rest in a set. `pinned`
    came from the environment or an expression.
    """

    given: dict[str, Any]
    named: frozenset[str]
    pinned: dict[str, Any]


def pack_request(request: Request, inputs: Inputs, codec: Codec, state: Path) -> str:
    """Paths are relative where they can be, so that a project can move with its state folder."""
    root = request.root
    assert root is not None

    def packed(source: Source | None) -> str | None:
        if isinstance(source, Path):
            return codec.pack(relative_if_inside(source, root))
        # What only Python can give, only Python can give again.
        with suppress(InputError):
            return codec.pack(source) if request.options.stream is None else None
        return None

    stored = {
        "root": relative_if_inside(root, state.resolve().parent),
        "source": packed(request.source),
        "inner": packed(request.inner) if request.inner else None,
        "body": request.body,
        "max_parallel": request.options.max_parallel,
        "vars": codec.pack(inputs.given),
        "named": sorted(inputs.named),
        "pinned": codec.pack(inputs.pinned),
    }
    return json.dumps(stored)


def completed(request: Request, stored: Mapping[str, Any], codec: Codec, state: Path) -> Request:
    """Fill in what a request to resume leaves to the journal."""
    if request.options.max_parallel is None:
        options = attrs.evolve(request.options, max_parallel=stored["max_parallel"])
        request = attrs.evolve(request, options=options)
    if request.source is not None:
        return request
    if stored["source"] is None or not codec.can_unpack(stored["source"]):
        raise PipelineError(
            f"the run {codec.run_id} was started from Python, with what a journal cannot hold. "
            f"To resume it, make the same call with run_id='{codec.run_id}'."
        )
    root = state.resolve().parent / stored["root"]
    source, inner = (codec.unpack(stored[key] or "null") for key in ("source", "inner"))
    source, inner = (root / it if isinstance(it, str) else it for it in (source, inner))
    return attrs.evolve(request, root=root, source=source, inner=inner)


def relative_if_inside(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
