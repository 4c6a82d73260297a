"""The cluster that a run starts for itself."""

import signal
import socket
import ssl
import sys

import psutil
import pytest

HELD = """
steps:
  - action: shell.run
    params: {command: "touch held; until [ -e go ]; do sleep 0.05; done"}
"""
LEDGER = """
import contextlib, pathlib, loopkit

@contextlib.asynccontextmanager
async def transaction():
    try:
        yield
    except Exception as error:
        pathlib.Path("ending").write_text(type(error).__name__)
        raise

@loopkit.action("post")
async def post(ctx, token):
    await ctx.resource(transaction)
    print("posted with", token, flush=True)
"""
TLS_ALERT = b"\x15"


def listening(process):
    try:
        return [it for it in process.net_connections() if it.status == psutil.CONN_LISTEN]
    except psutil.NoSuchProcess:
        return []


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))


@pytest.fixture
def caller(project, wait_until):
    project.loop(HELD, end=1)
    caller = project.start("run", "p.yaml", "--json")
    wait_until((project.path / "held").exists)
    return caller


def test_a_workers_resource_learns_of_the_failure_and_its_prints_are_masked(project):
    project.write("loopkit.toml", 'plugins = ["ledger.py"]')
    project.write("ledger.py", LEDGER)
    project.loop(
        "vars: {token: {secret: true, default: hunter2}}\n"
        "steps: [{action: post, params: {token__ref: token}}, {action: fail}]",
        end=1,
    )
    _, said = project.start("run", "p.yaml").communicate()
    assert (project.path / "ending").read_text() == "RunFailed"
    assert "posted with ***" in said


def test_it_ends_with_the_run(project, caller):
    family = caller.children(recursive=True)
    (project.path / "go").touch()
    assert project.rows(caller)[0]["status"] == "success"
    assert len(family) > 2 and not alive(family)
    assert not list(project.temporary.iterdir())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_it_ends_when_the_caller_is_killed(project, caller, wait_until, number):
    family = caller.children(recursive=True)
    caller.send_signal(number)
    project.finish(caller)
    wait_until(lambda: not alive(family))
    assert not list(project.temporary.iterdir())


def is_greeted(port, tls):
    """Dask speaks first to each connection that it admits."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as plain:
        try:
            if not tls:
                plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                return plain.recv(1) not in (b"", TLS_ALERT)
            with tls.wrap_socket(plain) as wrapped:
                return bool(wrapped.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


def test_each_of_its_ports_admits_only_the_run(project, caller):
    from dask.system import CPU_COUNT
    from distributed import Security

    ports = [
        connection.laddr.port
        for process in caller.children(recursive=True)
        for connection in listening(process)
    ]
    # The scheduler, and each worker with its nanny. None has a port for HTTP.
    assert len(ports) == 1 + 2 * CPU_COUNT
    without_key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with_other_key = Security.temporary().get_connection_args("client")["ssl_context"]
    for context in (without_key, with_other_key):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for tls in (None, without_key, with_other_key):
        assert not [port for port in ports if is_greeted(port, tls)]
    (project.path / "go").touch()
    assert project.rows(caller)[0]["status"] == "success"


def test_functions_run_in_the_callers_folder_whose_files_replace_no_module(project):
    project.write("socket.py", "raise RuntimeError('not the socket module')")
    project.environ |= {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    project.loop(
        """
        steps: [{name: a, action: python.call, params: {function: "os:getcwd"}}]
        output: "{{ steps.a.data }}"
        """
    )
    assert {row["output"] for row in project.rows()} == {str(project.path)}


def test_it_works_from_a_script_that_has_no_main_guard(project):
    project.write(
        "jobs.py",
        """
        import multiprocessing, os

        def pid():
            print("from a worker")
            helper = multiprocessing.get_context("spawn").Process(target=int)
            helper.start()
            helper.join()
            return os.getpid()
        """,
    )
    project.loop(
        """
        steps: [{name: a, action: python.call, params: {function: "jobs:pid"}}]
        output: "{{ steps.a.data }}"
        """,
        end=1,
    )
    project.write(
        "main.py",
        """
        import os, loopkit
        [row] = loopkit.run("p.yaml").output
        print(row["status"], row["output"] == os.getpid())
        """,
    )
    done = project.cli("main.py", program=sys.executable)
    assert (done.stdout, done.stderr) == ("success False\n", "from a worker\n")


def test_a_worker_that_dies_is_replaced(project):
    project.write(
        "crash.py",
        """
        import os

        def once(mark):
            if not os.path.exists(mark):
                open(mark, "w").close()
                os.kill(os.getpid(), 9)
        """,
    )
    project.loop(
        "steps: [{action: python.call, params: {function: 'crash:once', args: {mark: died}}}]"
    )
    assert [row["status"] for row in project.rows()] == ["success"] * 4
    assert (project.path / "died").exists()


def test_a_cluster_that_cannot_start_says_why(project):
    project.environ |= {"DASK_DISTRIBUTED__SCHEDULER__PRELOAD": "['absent_module']"}
    project.loop(HELD)
    done = project.cli("run", "p.yaml")
    assert "did not start: ModuleNotFoundError: No module named 'absent_module'" in done.stderr
