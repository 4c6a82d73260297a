"""A batch is tried, run, and run again with more rows, against a service that counts its calls."""

import asyncio
import json
import sys
from pathlib import Path

from aiohttp import web

LABEL = """
steps:
  - name: ask
    action: http.request
    params: {method: POST, url: "{{ base }}/chat", json: {prompt: "Label this: {{ text }}"}}
    fail_when: "'label' not in output.json"
    retries: 3
    retry_delay: 0
    cache: true
output: {label: "{{ steps.ask.data.json.label }}"}
"""


async def test_each_review_is_paid_for_once(server, tmp_path, monkeypatch):
    async def label(request):
        is_good = len(server.requests) != 3
        number = (await request.json())["prompt"].split()[-1]
        return web.json_response({"label": number} if is_good else {"sorry": True})

    async def loopkit(*arguments):
        pipe, program = asyncio.subprocess.PIPE, Path(sys.executable).with_name("loopkit")
        process = await asyncio.create_subprocess_exec(program, *arguments, stdout=pipe)
        printed, _ = await process.communicate()
        assert process.returncode == 0
        return printed.splitlines()

    server.handler = label
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOPKIT_STATE_DIR", raising=False)
    Path("loopkit.toml").write_text(f'[vars]\nbase = "{server.url}"')
    Path("label.yaml").write_text(LABEL)
    for rows, options, labelled, paid in [
        (range(100), ["--limit", "10"], range(10), 11),
        (range(100), ["-j", "50"], range(100), 101),
        (range(120, 0, -1), ["-j", "50"], range(120, 0, -1), 122),
    ]:
        Path("reviews.csv").write_text("\n".join(["text", *(f"review {n}" for n in rows), ""]))
        await loopkit("run", "label.yaml", "--each", "reviews.csv", *options)
        lines = await loopkit("show", "--step", "each", "--format", "jsonl")
        assert [int(json.loads(it)["output"]["label"]) for it in lines] == [*labelled]
        assert len(server.requests) == paid
