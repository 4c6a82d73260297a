"""Runs the shapes of job that most easily grow faster than their size, at two sizes."""

import json

from compare import EMBEDDED, RUN
from measuring import LOOPKIT, measure, workspace

SHARED = {
    name: {"default": it, "shared": True} for name, it in zip("lmt", ([], {}, ""), strict=True)
}
CHILDREN = {
    "secret": {"vars": {"token": {"secret": True}}, "output": "ok"},
    "reader": {"output": "{{ t | length }}"},
}
ROW = "steps.first.data[item * 7919 % n]"


def _loop(name="all", params=None, **keys):
    params = {"start": 0, "end": "{{ n - 1 }}", **(params or {})}
    return {"name": name, "action": "loop.range", "max_iterations": None, "params": params, **keys}


def _looking_up(output):
    return [_loop("first", steps=[], output="{{ item }}"), _loop(steps=[], output=output)]


def _setting(**values):
    return {"action": "vars.set", "params": values}


SHAPES = {
    "Look-ups in any order, and of the last row": (
        50_000,
        _looking_up(f"{{{{ {ROW}.output + (steps.first.data | last).output }}}}"),
    ),
    "The same from JavaScript": (
        10_000,
        _looking_up(f"${{ {ROW}.output + steps.first.data.at(-1).output }}"),
    ),
    "A secret for each child": (
        50_000,
        [_loop(params={"pipeline": "secret", "set": {"token": "token-{{ item }}-abcdef"}})],
    ),
    "Children that read a shared text of 30 bytes for each of them": (
        50_000,
        [_setting(t="{{ 'x' * n * 30 }}"), _loop(params={"pipeline": "reader"})],
    ),
    "Additions to a shared list, mapping and text": (
        50_000,
        [
            _loop(
                steps=[
                    _setting(
                        l="{{ l + [{'id': item}] }}",
                        m="{{ m | combine({item: 1}) }}",
                        t="{{ t }} {{ item }}",
                    )
                ]
            )
        ],
    ),
}


def growth(shrink):
    print("| Job | Size | Time, s | Over that of a tenth | Disk, likewise |\n" + "| --- " * 5 + "|")
    for title, (size, steps) in SHAPES.items():
        small, large = (_run(steps, n) for n in _sizes(size, shrink))
        ratios = f"{large[0] / small[0]:.1f} | {large[1] / small[1]:.1f}"
        print(f"| {title} | {_sizes(size, shrink)[1]:,} | {large[0]:.2f} | {ratios} |", flush=True)
    small, large = map(_history, sizes := _sizes(3000, shrink))
    for command, seconds in large.items():
        ratio = seconds / small[command]
        print(f"| `{command}`, over many runs | {sizes[1]:,} | {seconds:.2f} | {ratio:.1f} | |")


def _sizes(size, shrink):
    small = max(size // 10 // shrink, 1)
    return small, 10 * small


def _run(steps, n):
    """Give the seconds, and the bytes of the journal."""
    count = {"params": {"output": "{{ steps.all.counts.succeeded }}"}}
    with workspace() as folder:
        shape = {"vars": {"n": 0, **SHARED}, "steps": [*steps, count]}
        for name, pipeline in {"shape": shape, **CHILDREN}.items():
            (folder / f"{name}.yaml").write_text(json.dumps(pipeline))
        sample = measure(f"{RUN} shape.yaml --set n={n}", folder, n)
        return sample.seconds, sample.journal_bytes


def _history(n):
    with workspace() as folder:
        measure(f"{EMBEDDED} many_runs {n}", folder, n)
        commands = ("show", "runs", "prune --keep 1")
        return {it: measure(f"{LOOPKIT}/loopkit {it}", folder).seconds for it in commands}
