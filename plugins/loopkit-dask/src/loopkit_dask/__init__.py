"""The backend `dask`, which runs a loop's child pipelines on a Dask cluster."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Any

import loopkit

__all__: list[str] = []


@loopkit.hookimpl
def loopkit_backends() -> dict[str, Any]:
    return {"dask": _backend}


@asynccontextmanager
async def _backend(
    config: Mapping[str, Any], bundle: bytes
) -> AsyncIterator[Callable[[bytes], Awaitable[bytes]]]:
    from loopkit_dask._local import local_cluster

    address = _address(config)
    async with AsyncExitStack() as exits:
        access = (
            {"address": address} if address else await exits.enter_async_context(local_cluster())
        )
        # Importing Dask takes half a second, in which the run's other steps must go on.
        caller = await loopkit.to_thread(import_module, "loopkit_dask._caller")
        yield await exits.enter_async_context(caller.connect(bundle, **access))


def _address(config: Mapping[str, Any]) -> str | None:
    place, address = "[plugin.dask] in loopkit.toml", config.get("address")
    if unknown := ", ".join(f"'{key}'" for key in config if key != "address"):
        message = f"{place} has the unknown key {unknown}. Its only key is 'address'."
        raise loopkit.ActionError(message, retry=False)
    if address is not None and not (isinstance(address, str) and address.strip()):
        raise loopkit.ActionError(
            f'{place}: address must be a scheduler\'s, such as "tcp://10.0.0.5:8786", not '
            f"{address!r}. For a cluster on this machine, leave it out.",
            retry=False,
        )
    return address
