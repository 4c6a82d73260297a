"""Runs the command line in a fork of a process that has imported it already.

Importing takes most of a short command's time, and the tests run over a thousand.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_COMMANDS = "main", "running", "each", "history", "show", "steering", "report.command"
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["__main__", __name__, "loopkit._builtin", *(f"loopkit._cli.{it}" for it in _COMMANDS)]
)


def run(arguments, folder, env):
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        streams = stdout.name, stderr.name
        process = _CONTEXT.Process(target=_main, args=(arguments, folder, env, streams))
        process.start()
        process.join(120)
        process.kill()
        assert process.exitcode is not None, f"it has hung: {arguments}"
        return subprocess.CompletedProcess(
            arguments, process.exitcode, stdout.read(), stderr.read()
        )


def _main(arguments, folder, env, streams):
    from loopkit._cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, name in enumerate([os.devnull, *streams]):
        os.dup2(os.open(name, os.O_RDWR | os.O_APPEND), number)
    sys.argv = [str(Path(sys.executable).with_name("loopkit")), *arguments]
    main()
