"""What the command line keeps out of its streams, listings and reports."""

import os
import shlex

import pytest

import loopkit

VARS = "vars: {token: {secret: true, env: API_TOKEN}, plain: ''}\n"
ENV = {"API_TOKEN": "hunter2"}


def test_what_python_code_prints_or_logs_is_masked(project):
    project.write(
        "jobs.py",
        """
        import logging, sys

        logging.basicConfig()

        def work(token):
            print("printed", token)
            sys.stderr.writelines([f"written {token}\\n"])
            logging.warning("logged %s", token)
        """,
    )
    call = "{action: python.call, params: {function: 'jobs:work', args: {token__ref: token}}}"
    project.write("p.yaml", f"{VARS}steps: [{call}]")
    done = project.cli("run", "p.yaml", "-q", env=ENV)
    assert (done.stdout, done.stderr) == ("printed ***\n", "written ***\nWARNING:root:logged ***\n")


def test_the_name_of_a_record_is_masked(project):
    write = "{action: file.write, params: {record: 'to{{ token }}/a-{{ token }}.txt', text: x}}"
    project.write("p.yaml", f"{VARS}steps: [{write}]")
    project.cli("run", "p.yaml", env=ENV)
    assert project.cli("records", "--copy-to", "out").stdout == "to***/a-***.txt\n"
    assert (project.path / "out/tohunter2/a-hunter2.txt").exists()
    page = project.cli("report").stdout
    assert ("to***/a-***.txt" in page, "hunter2" in page) == (True, False)


def test_a_percent_encoded_secret_in_the_name_of_a_record_is_masked(project):
    write = "{action: file.write, params: {record: 'a-{{ token | urlencode }}.txt', text: x}}"
    project.write("p.yaml", f"{VARS}steps: [{write}]")
    project.cli("run", "p.yaml", env={"API_TOKEN": "hunter2+="})
    assert project.cli("records").stdout == "a-***.txt\n"


@pytest.mark.parametrize(
    "value",
    [
        {"headers": {"Set-Cookie": "id=hunter2", "Server": "seen"}},
        {"cookie": ["id=hunter2"], "other": "seen"},
        {"stdout": "HTTP/1.1 200\r\nset-cookie: id=hunter2\r\nServer: seen"},
        {"headers": {"Set-Cookie": "id=hunter2", "Server": "seen"}, "text": "x" * 70_000},
        "seen\nCookie: id=hunter2",
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_report_leaves_out_cookies(project, value):
    step = {"params": {"output": value}, "loop": [1]}
    loopkit.run({"steps": [step], "output": value}, state_dir=project.state)
    page = project.cli("report").stdout
    assert ("seen" in page, "hunter2" in page) == (True, False)


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_item_never_comes_back_masked(project, form):
    step = "{name: l, action: fail, loop: [a, x hunter2], where: item != 'a', pause: 0}"
    project.write("p.yaml", f"{VARS}steps: [{step}]")
    project.cli("run", "p.yaml", env=ENV)
    show = ["show", "--step", "l", "--items", "--format", form, "--status"]
    refused = project.cli(*show, "failure")
    assert (refused.returncode, refused.stdout, "--retry-failed" in refused.stderr) == (2, "", True)
    assert project.cli(*show, "skipped").returncode == 0


USES = """
steps: [{action: fail, condition: not 'mended' | exists}]
output: "{{ [token or '', plain] | map('length') | list }}"
"""


@pytest.mark.parametrize(
    ("name", "env", "lengths"),
    [
        ("token", "API_TOKEN", "[7, 0]"),
        ("token", "token", "[7, 0]"),
        ("plain", "PLAIN", "[0, 7]"),
    ],
)
def test_set_with_a_name_alone_takes_a_secret_from_the_environment(project, name, env, lengths):
    project.write("p.yaml", VARS + USES)
    failed = project.cli("run", "p.yaml", "--set", name, env={env: "hunter2"})
    command = shlex.split(failed.stderr.splitlines()[-1].partition(": loopkit ")[2])
    assert command[2:] == ["--set", name]
    refused = project.cli(*command)
    assert (refused.returncode, "no terminal to ask at" in refused.stderr) == (2, True)
    project.write("mended", "")
    assert f'"output": {lengths}' in project.cli(*command, "--json", env={env: "hunter2"}).stdout
    assert b"hunter2" not in next(project.state.rglob("journal.db")).read_bytes()


def test_set_with_a_name_alone_asks_at_a_terminal(project):
    project.write("p.yaml", f"{VARS}steps: [{{params: {{output: '{{{{ token | length }}}}'}}}}]")
    near, far = os.openpty()
    with project.start("run", "p.yaml", "--set", "token", stdin=far, start_new_session=True) as run:
        asked = ""
        while not asked.endswith("token: "):
            asked += run.stderr.read(1) or pytest.fail(asked)
        os.write(near, b"hunter2\n")
        assert run.communicate()[0].strip() == "7"
    os.close(near)
    os.close(far)
