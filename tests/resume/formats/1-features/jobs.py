import os
import signal
from pathlib import Path

import loopkit


def pay(what, row, model="", token="", target=None):
    """Note the call, which may be for a batch. The file `halt` says how `ask` ends for row 2."""
    rows = row if isinstance(row, list) else [row]
    call = what + "+".join(it["n"] for it in rows)
    if call == "ask2" and Path("halt").exists():
        if Path("halt").read_text() == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise loopkit.ActionError(f"not yet, even with {token}")
    with Path("paid").open("a") as log:
        print(call, file=log)
    edition = Path("edition").read_text() if Path("edition").exists() else ""
    answers = [model + it["text"] + edition for it in rows]
    if target:
        Path(target).write_text(answers[0])
    return answers if isinstance(row, list) else answers[0]


def ask(row):
    return pay("ask", row)
