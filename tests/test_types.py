"""What `mypy --strict` makes of a program that uses loopkit."""

import re
import subprocess
import sys

PROGRAM = """
    from collections.abc import AsyncIterator, Iterator
    from contextlib import asynccontextmanager, contextmanager
    from pathlib import Path
    from typing import Any, assert_type

    import loopkit

    def size(text: str) -> int: return len(text)
    async def later(text: str) -> int: return 1
    def with_ctx(text: str, ctx: loopkit.Context) -> int: return 1
    def ctx_first(ctx: loopkit.Context, text: str) -> int: return 1
    async def with_target(text: str, target: Path) -> None: ...
    def two(text: str, more: int) -> int: return 1
    def sizes(texts: list[str]) -> list[int]: return [1]
    def of_row(row: dict[str, Any]) -> int: return 1

    class Frame:
        columns: list[str]
        dtypes: list[str]
        def __iter__(self) -> Iterator[str]: return iter(self.columns)

    @loopkit.step
    def bare(text: str, *, n: int = 1) -> int: return 1

    @loopkit.step(retries=3, limit="llm", cost=len, cache={"for": "1h"}, retry_on=(KeyError,))
    async def keyed(text: str) -> int: return 1

    @loopkit.step(retrys=3)  # wrong
    def misspelt() -> None: ...

    assert_type(bare("a", n=2), int)
    bare(1)  # wrong
    assert_type(loopkit.map(size, ["a"], parallel=2, run_id="r", in_="process"), list[int])
    assert_type(loopkit.map(later, iter(["a"])), list[int])
    assert_type(loopkit.map(keyed, ["a"]), list[int])
    assert_type(loopkit.map(with_ctx, ["a"]), list[int])
    assert_type(loopkit.map(ctx_first, ["a"]), list[int])
    assert_type(loopkit.map(of_row, Frame()), list[Any])
    loopkit.map(lambda text: text.upper(), ["a"])
    assert_type(loopkit.map(size, ["a"], on_error="ignore"), list[int | None])
    assert_type(loopkit.map(size, ["a"], where=lambda it: it > "a"), list[int | None])
    assert_type(loopkit.map(size, ["a"], on_error="finish"), list[int])
    loopkit.map(with_target, ["a"], creates=lambda it: f"{it}.txt")
    loopkit.map(sizes, ["a"], batch=10)
    loopkit.map("pipeline.yaml", [{"n": 1}])
    loopkit.map(size, ["a"], paralel=2)  # wrong
    loopkit.map(size, ["a"], on_error="skip")  # wrong
    loopkit.map(size, [1])  # wrong
    loopkit.map(two, ["a"])  # wrong
    loopkit.map(size, ["a"], batch=10)  # wrong
    loopkit.run("p.yaml", runid="r")  # wrong

    @asynccontextmanager
    async def client() -> AsyncIterator[int]: yield 1

    @contextmanager
    def plain_client() -> Iterator[str]: yield ""

    async def main(runtime: loopkit.Runtime, ctx: loopkit.Context) -> None:
        assert_type(await ctx.resource(client, scope="runtime"), int)
        assert_type(ctx.resource(plain_client), str)
        handle = await runtime.start(later, items=["a"], parallel=2, labels={"tenant": "acme"})
        await runtime.start(later, run_id=handle.id)
        await runtime.start("pipeline", vars={"n": 1})
        await runtime.start(later, items=[1])  # wrong
        await runtime.start("pipeline", parallel=2)  # wrong
        print((await handle.result()).status == "success")
        print((await handle.result()).status == "succeeded")  # wrong
        await runtime.runs(status=["failure", "running"])
        await runtime.runs(status="failed")  # wrong
        runtime.map(size, [1])  # wrong
        runtime.map(size, ["a"], retrys=1)  # wrong
        async with runtime.map(with_ctx, ["a"], ordered=True, as_="text") as rows:
            async for row in rows:
                assert_type(row.exception, BaseException | None)
                print(row["status"] == "failure", row["output"] + 1)
                print(row["status"] == "failed")  # wrong
"""


def test_mypy_finds_each_mistake_and_nothing_else(project):
    lines = project.write("program.py", PROGRAM).read_text().splitlines()
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = {lines[int(it) - 1] for it in re.findall(r"^program.py:(\d+): error", said, re.M)}
    assert found == {line for line in lines if line.endswith("# wrong")}, said
