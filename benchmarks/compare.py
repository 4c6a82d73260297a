"""Runs each workload on loopkit and on its peers, in turns, and gives the ratios of their times."""

import math
import shlex
import shutil
import socket
import statistics
import subprocess
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from measuring import CHECKOUT, LOOPKIT, PEERS, measure, workspace

RUN = f"{LOOPKIT}/loopkit run"
EMBEDDED = f"{LOOPKIT}/python embedded.py"
PROGRAM = f"{PEERS}/python programs.py"
SCRIPTS = """sh -c 'seq {n} | xargs -P8 -n1 %s -c "cd .; /bin/true \\$0" && echo {n}'"""
ROWS = (
    """sh -c '(echo id,name,amount; seq -f "%%.0f,a name,12.5" {n}) > rows.csv"""
    f""" && "$0" run answer.yaml --each rows.csv -j 64 %s' {LOOPKIT}/loopkit"""
)
CACHES = {it: f"{PEERS}/python caches.py {it} {{n}}" for it in ("diskcache", "joblib")}
PYPYR = {
    "pypyr": f"{PEERS}/pypyr pypyr_shared n={{n}}",
    "pypyr, own contexts": f"{PEERS}/pypyr pypyr_own n={{n}}",
}
DATA = f"{LOOPKIT}/python data.py {{n}}"
NEW_TABLE = (
    "psql {url} -c 'drop table if exists orders; create table orders (id integer primary key, "
    "name text, email text, city text, amount numeric(10, 2), quantity integer, day date, "
    "is_member boolean, product text, note text)'"
)
COPY = """sh -c 'psql $0 -c "\\copy orders from orders.csv csv header" | cut -d" " -f2' {url}"""


class Workload(NamedTuple):
    name: str
    title: str
    size: int
    command: str
    peers: dict[str, str]
    repeats: int = 1
    #: For each run of the command in one folder, whether its time counts.
    timed: tuple[bool, ...] = (True,)
    #: What the number on the first line of the command's stdout counts, if that is to be shown.
    counts: str = ""
    #: Commands that come before each side's, and are not timed.
    setup: tuple[str, ...] = ()
    shows_bytes: bool = False


class Ratio(NamedTuple):
    title: str
    peer: str
    own_seconds: float
    peer_seconds: float
    ratios: list[float]

    @property
    def median(self):
        return statistics.median(self.ratios)


WORKLOADS = [
    Workload(
        "wide", "{n:,} one-step children, 64 wide", 30_000,
        f"{RUN} children.yaml --set n={{n}} --set wide=64", PYPYR,
    ),
    Workload(
        "narrow", "{n:,} one-step children, one at a time", 30_000,
        f"{RUN} children.yaml --set n={{n}}", PYPYR,
    ),
    Workload(
        "orders", "{n:,} rows of ten columns and three steps, 64 wide", 30_000,
        f"{RUN} orders.yaml", {"pypyr": f"{PEERS}/pypyr pypyr_orders writes=false"},
        setup=(DATA,), shows_bytes=True,
    ),
    Workload(
        "records", "{n:,} such rows that each write a record", 8000, f"{RUN} receipts.yaml",
        {"pypyr": f"{PEERS}/pypyr pypyr_orders writes=true"}, setup=(DATA,),
    ),
    Workload(
        "map", "map of {n:,} coroutines, 64 wide, no journal", 100_000,
        f"{EMBEDDED} in_memory {{n}}", {"aiometer": f"{PROGRAM} aiometer_amap {{n}}"},
    ),
    Workload(
        "durable", "{n:,} durable items, start-up aside", 2000, f"{EMBEDDED} durable {{n}}",
        {"DBOS": f"{PROGRAM} dbos_steps {{n}}", "Prefect": f"{PROGRAM} prefect_map {{n}}"},
    ),
    Workload(
        "steps", "{n:,} items of two steps, start-up aside", 2000, f"{EMBEDDED} two_steps {{n}}",
        {
            "DBOS, a workflow each": f"{PROGRAM} dbos_workflows {{n}}",
            "DBOS, one workflow": f"{PROGRAM} dbos_two_steps {{n}}",
        },
    ),
    Workload(
        "step-cost", "{n:,} items of two steps, start-up aside", 30_000,
        f"{EMBEDDED} two_steps {{n}}", {"loopkit, no steps": f"{EMBEDDED} durable {{n}}"},
    ),
    Workload(
        "cache", "{n:,} cached calls, made and then hit", 30_000, f"{EMBEDDED} cached {{n}}",
        CACHES, timed=(True, True),
    ),
    Workload(
        "hits", "{n:,} cached calls, the hits alone", 30_000, f"{EMBEDDED} cached {{n}}", CACHES,
        timed=(False, True),
    ),
    Workload(
        "waits", "{n:,} waits of 1 s, all at once", 10_000,
        f"{RUN} waits.yaml --set n={{n}}", {"asyncio.gather": f"{PROGRAM} gather {{n}}"},
    ),
    Workload(
        "commands", "{n:,} runs of /bin/true, 8 wide", 3000, f"{RUN} commands.yaml --set n={{n}}",
        {
            "xargs": "sh -c 'seq {n} | xargs -P8 -n1 /bin/true && echo {n}'",
            "GNU parallel": "sh -c 'seq {n} | parallel -j8 --joblog log /bin/true"
                            " && sed 1d log | wc -l'",
        },
    ),
    Workload(
        "each", "{n:,} runs of /bin/echo through each, 8 wide", 3000,
        f"sh -c 'seq {{n}} | \"$0\" each -j 8 /bin/echo | wc -l' {LOOPKIT}/loopkit",
        {
            "xargs": "sh -c 'seq {n} | xargs -P8 -n1 /bin/echo | wc -l'",
            "GNU parallel": "sh -c 'seq {n} | parallel -j8 --joblog log /bin/echo | wc -l'",
        },
    ),
    Workload(
        "table", "{n:,} rows through --each, 64 wide, with -o", 100_000,
        ROWS % "-o out.csv && sed 1d out.csv | wc -l", {"without -o": ROWS % "&& echo {n}"},
    ),
    # The two peers differ only in their shell, so they show what bash costs by itself.
    Workload(
        "scripts", "{n:,} two-command scripts, 8 wide", 3000, f"{RUN} scripts.yaml --set n={{n}}",
        {"xargs, bash": SCRIPTS % "bash -euo pipefail", "xargs, sh": SCRIPTS % "sh -eu"},
    ),
    Workload(
        "requests", "{n:,} requests, 500 wide", 20_000,
        f"{RUN} requests.yaml --set n={{n}} --set port={{port}}",
        {"aiohttp": f"{PROGRAM} aiohttp_requests {{n}} {{port}}"},
    ),
    Workload(
        "pushback", "{n:,} requests, 200 wide, to a service that takes 100/s", 1000,
        f"{RUN} throttled.yaml --set n={{n}} --set port={{port}}",
        {"the least possible": "sh -c 'sleep {n}e-2; echo {n}'"}, counts="refused",
    ),
    Workload(
        "insert", "sql.insert of {n:,} such rows into PostgreSQL", 120_000,
        f"{RUN} insert.yaml --set url={{url}}", {"psql": COPY}, setup=(DATA, NEW_TABLE),
    ),
    Workload(
        "start", "start to end of a one-step pipeline", 1, f"{RUN} one_step.yaml --set n={{n}}",
        {"pypyr": f"{PEERS}/pypyr pypyr_one_step n={{n}}"}, repeats=4,
    ),
]  # fmt: skip


def compare(names, rounds, shrink):
    """Print a table, and give its rows."""
    print("| Workload | Peer | loopkit, s | Peer, s | Ratio | Spread |\n" + "| --- " * 6 + "|")
    rows = []
    if "insert" in names and not shutil.which("psql"):
        print("PostgreSQL is not installed, and is left out.")
        names = set(names) - {"insert"}
    with _server() as port, _postgres() if "insert" in names else nullcontext() as url:
        for workload in (it for it in WORKLOADS if it.name in names):
            n = max(1, workload.size // shrink)
            for row in _ratios(workload, rounds, {"n": n, "port": port, "url": url}):
                rows.append(row)
                times = f"{row.own_seconds:.2f} | {row.peer_seconds:.2f}"
                spread = f"{_figure(min(row.ratios))} to {_figure(max(row.ratios))}"
                print(
                    f"| {row.title} | {row.peer} | {times} | {_figure(row.median)} | {spread} |",
                    flush=True,
                )
    return rows


def _figure(ratio):
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.3f}"


def _ratios(workload, rounds, values):
    peers, n = dict(workload.peers), values["n"]
    if not shutil.which("parallel") and peers.pop("GNU parallel", None):
        print("GNU parallel is not installed, and is left out.")
    times = {name: [] for name in ("loopkit", *peers)}
    title, counted, stored = workload.title.format(n=n), [], 0
    for _ in range(rounds * workload.repeats):
        for name, command in {"loopkit": workload.command, **peers}.items():
            with workspace() as folder:
                for line in workload.setup:
                    measure(line.format(**values), folder)
                line = command.format(**values)
                samples = [(measure(line, folder, n), it) for it in workload.timed]
            times[name].append(sum(sample.seconds * is_timed for sample, is_timed in samples))
            if workload.counts and name == "loopkit":
                counted.append(int(samples[0][0].first_line))
            stored = max(stored, samples[0][0].journal_bytes)
    if counted:
        title += f" (at most {max(counted)} {workload.counts})"
    if workload.shows_bytes:
        title += f" ({stored // n:,} bytes of journal each)"
    own = times["loopkit"]
    for name in peers:
        ratios = [mine / theirs for mine, theirs in zip(own, times[name], strict=True)]
        medians = statistics.median(own), statistics.median(times[name])
        yield Ratio(title, name, *medians, ratios)


@contextmanager
def _server():
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener, workspace() as folder:
        command = shlex.split(f"{PROGRAM} server {listener.fileno()}")
        with subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as server:
            try:
                yield listener.getsockname()[1]
            finally:
                server.kill()


@contextmanager
def _postgres():
    with workspace() as folder:
        folder.chmod(0o755)
        script = CHECKOUT / ".ci/postgres"
        try:
            started = subprocess.run([script, "start", folder], capture_output=True, check=True)
            yield started.stdout.decode().strip()
        finally:
            subprocess.run([script, "stop", folder], check=True)


def chart(rows):
    """Draw the ratios as an SVG, on a scale of powers of ten."""

    def x(ratio):
        return round(430 + 110 * math.log10(max(ratio, 0.001) / 0.001))

    bottom = 34 + 24 * len(rows)
    parts = [f'<rect width="860" height="{bottom + 30}" fill="#fff"/>']
    parts.append(
        f'<text x="{x(1)}" y="18" text-anchor="end">loopkit\'s time over the peer\'s</text>'
    )
    for tick in (0.001, 0.01, 0.1, 1):
        colour = "#444" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick)} 28V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}</text>')
    for line, row in enumerate(rows):
        y, (left, right) = 34 + 24 * line, sorted((x(row.median), x(1)))
        colour = "#2b7a4b" if row.median <= 1 else "#b4562a"
        label = f"{row.title.partition(' (')[0]}: {row.peer}"
        parts.append(f'<text x="420" y="{y + 13}" text-anchor="end">{label}</text>')
        parts.append(
            f'<rect x="{left}" y="{y}" width="{right - left}" height="17" fill="{colour}"/>'
        )
        parts.append(f'<text x="{right + 6}" y="{y + 13}">{_figure(row.median)}</text>')
    size = f'viewBox="0 0 860 {bottom + 30}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
