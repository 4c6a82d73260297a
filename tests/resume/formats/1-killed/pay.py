import os
from pathlib import Path

import loopkit


@loopkit.action("pay")
async def pay(ctx, what: str):
    """Note the idempotency key. Die at the payment that the file `die` names."""
    with Path("paid").open("a") as log:
        print(what, ctx.idempotency_key, file=log)
    if Path("die").exists() and Path("die").read_text() == what:
        os._exit(9)
