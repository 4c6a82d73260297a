"""The `ui` command."""

import os
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

import click

from loopkit._cli.options import state_option
from loopkit._display.text import say
from loopkit._language.errors import PipelineError
from loopkit._language.project import shown_path
from loopkit._store.state import default_state

_LOOPBACK = "127.0.0.1"


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Where to listen, on loopback.  [default: any that is free]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@state_option
def ui(port: int, no_browser: bool, state_dir: Path | None) -> None:
    """Watch and steer the runs in a browser, until Ctrl-C.

    \b
    Example:
      loopkit ui --port 8765 --no-browser
    """
    try:
        import uvicorn

        from loopkit._cli.ui.server import make_app
    except ModuleNotFoundError as error:
        raise PipelineError(
            f"the page needs {error.name}. Install it with: pip install 'loopkit-runtime[ui]'"
        ) from None
    state = (state_dir or default_state()).absolute()
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise PipelineError(
            f"port {port} cannot be used: {os.strerror(error.errno or 0)}. Give --port another "
            "number, or leave it out."
        ) from None
    # uvicorn raises a signal again once it has stopped, and the downloads must still be deleted.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with listener, tempfile.TemporaryDirectory(prefix="loopkit-") as downloads:
        app = make_app(state, Path(downloads))
        site = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        say(f"The runs in {shown_path(state)} are at this address. Ctrl-C ends the page, not them.")
        print(f"{site}/{app.token}/", flush=True)
        if not no_browser:
            address = f"{site}/{app.new_ticket()}/"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run(sockets=[listener])
