"""`shell.run` in pipelines: its params, its data and its errors."""

import json

import pytest


def step(**params):
    return json.dumps({"steps": [{"name": "it", "action": "shell.run", "params": params}]})


async def data_of(project, **params):
    result = await project.run(step(**params))
    assert result.status == "success", result.error
    return result.steps["it"].data


async def error_of(project, **params):
    result = await project.run(step(**params))
    assert result.status == "failure"
    return result.error


async def test_the_data_has_the_exit_code_and_both_streams_without_their_last_newline(project):
    data = await data_of(project, command="echo a; echo; echo b >&2; exit 3", ok_codes=[3])
    assert data == {"exit_code": 3, "stdout": "a\n", "stderr": "b"}


async def test_bytes_that_are_not_utf8_are_kept_as_escapes(project):
    assert (await data_of(project, command=r"printf 'é\377'"))["stdout"] == "é\\xff"


async def test_a_list_gives_each_item_as_one_argument(project):
    data = await data_of(project, command=["printf", "<%s>", "a; b", 7, "", "{{ [1] }} $HOME *"])
    assert data["stdout"] == "<a; b><7><><[1] $HOME *>"


async def test_values_are_spelt_as_in_other_text(project):
    command = "printf '<%s>' {{ none }} {{ true }} {{ '2024-06-30' | date }} {{ {'a': 1} }}"
    assert (await data_of(project, command=command))["stdout"] == '<><true><2024-06-30><{"a": 1}>'


async def test_values_stay_values_in_the_script_of_a_shell_that_a_list_names(project):
    command = ["sh", "-ec", "echo {{ '$(touch made);  a' }} $0", "{{ 'b' }}"]
    assert (await data_of(project, command=command))["stdout"] == "$(touch made);  a b"
    assert not (project.path / "made").exists()


async def test_a_loop_in_the_text_gives_thousands_of_arguments(project):
    command = "set -- {% for n in range(3000) %}{{ 'a b' }} {% endfor %}; echo $#"
    assert (await data_of(project, command=command))["stdout"] == "3000"


@pytest.mark.parametrize("code", ["'echo a; echo b'", "['printf', 'a\\nb']"])
async def test_a_trusted_value_is_code(project, code):
    assert (await data_of(project, command=f"{{{{ {code} | trusted }}}}"))["stdout"] == "a\nb"


async def test_text_without_shell_syntax_still_acts_as_in_a_shell(project):
    project.write("no-first-line", 'echo "<$1>"')
    (project.path / "no-first-line").chmod(0o755)
    assert (await data_of(project, command="./no-first-line {{ 'a b' }}"))["stdout"] == "<a b>"
    assert (await data_of(project, command="no-such-program", ok_codes=[127]))["exit_code"] == 127
    assert (await data_of(project, command="echo --version"))["stdout"] == "--version"
    assert (await data_of(project, command="printenv PWD"))["stdout"] == str(project.path)


async def test_env_adds_to_the_environment(project, monkeypatch):
    monkeypatch.setenv("OUTER", "kept")
    data = await data_of(project, command="echo $OUTER ${N} $ON", env={"N": "${1 + 1}", "ON": True})
    assert data["stdout"] == "kept 2 true"


async def test_a_command_starts_from_the_project_or_from_cwd(project):
    project.write("sub/inner.txt", "")
    assert (await data_of(project, command="ls sub"))["stdout"] == "inner.txt"
    assert (await data_of(project, command="ls", cwd="sub"))["stdout"] == "inner.txt"


@pytest.mark.parametrize(
    ("stdin", "expected"),
    [(None, ""), ({"a": [1]}, '{"a": [1]}'), ("{{ 'xy' * 500000 }}", "xy" * 500_000)],
    ids=["none", "mapping", "more than a pipe holds"],
)
async def test_stdin_reaches_the_command(project, stdin, expected):
    assert (await data_of(project, command="cat", stdin=stdin))["stdout"] == expected


async def test_a_command_may_leave_its_input_unread(project):
    data = await data_of(project, command="exec <&-; echo done", stdin="{{ 'x' * 1000000 }}")
    assert data["stdout"] == "done"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"command": "echo out; echo disk full >&2; exit 47"}, "exit code 47: disk full"),
        ({"command": "echo only out; exit 1"}, "exit code 1: only out"),
        ({"command": "seq 100 >&2; false"}, "exit code 1: 81\n82\n"),
        ({"command": "printf %20000s x >&2; false"}, "more than 10,000 characters"),
        ({"command": "true", "ok_codes": [1]}, "exit code 0"),
        ({"command": "kill -s TERM $$"}, "killed by SIGTERM"),
        ({"command": ["ls -l"]}, "each argument is an item of its own"),
        ({"command": ["./plain.txt"]}, "chmod +x"),
        ({"command": ["{{ '' }}"]}, "cannot start ''"),
        ({"command": "true", "cwd": "nowhere"}, "Mend 'cwd'"),
        ({"command": "true", "env": {"A=1": ""}}, "'A=1' cannot name"),
        ({"command": "echo {{ 'a\\x00b' }}"}, "NUL"),
        ({"command": "echo {{ 'x' * 3000000 }}"}, "'stdin'"),
        ({"command": "yes"}, "64 MB to stdout"),
        ({"command": "yes >&2"}, "64 MB to stderr"),
    ],
)
async def test_a_failure_gives_its_cause(project, params, message):
    project.write("plain.txt", "")
    assert message in await error_of(project, **params)


async def test_a_failed_command_is_retried(project):
    result = await project.run("""
        steps:
          - name: it
            action: shell.run
            params: {command: "echo >> tries; test $(wc -l < tries) -eq 3"}
            retries: 5
            retry_delay: 0
    """)
    assert (result.status, (project.path / "tries").read_text()) == ("success", "\n" * 3)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("{{ year }}", "| trusted"),
        ("echo $(({{ year }} + 1))", "arithmetic"),
        ("{% if year %}cat <<'E'\n{{ year }}\nE\n{% endif %}", "here-document"),
        ("ls out/${year}", "Write {{ year }}"),
        ("echo ${item}", "Write {{ item }}"),
        ("echo ${steps.a.data}", "Write {{ steps }}"),
        (["ls", "{{ year }}/${year}"], "Write {{ year }}"),
        (["sh", "-c", "{{ year }}"], "| trusted"),
        (["sudo", "sh", "-c", "echo {{ year }}"], "after the script"),
        ([], "Name a program"),
    ],
)
def test_the_check_refuses_a_command_that_would_lose_or_run_a_value(project, command, remedy):
    steps = [{"action": "shell.run", "params": {"command": command}, "loop": [1]}]
    assert remedy in project.problems(json.dumps({"vars": {"year": 2025}, "steps": steps}))


async def test_a_variable_that_env_passes_may_be_read_in_braces(project):
    result = await project.run("""
        vars: {year: 2025}
        steps:
          - name: it
            action: shell.run
            params: {command: "echo ${year} ${#year}", env: {year: "{{ year }}"}}
    """)
    assert result.steps["it"].data["stdout"] == "2025 4"


ROWS = """
    steps:
      - action: loop.rows
        params: {rows: [{folder: a}, {folder: b}]}
        steps: [{action: shell.run, params: {command: "touch ran; ls ./%s"}}]
"""


async def test_a_column_in_braces_fails_before_the_command_runs(project):
    result = await project.run(ROWS % "${folder}")
    assert "Write {{ folder }}" in result.error
    assert not (project.path / "ran").exists()


async def test_a_variable_after_a_bare_dollar_draws_one_warning(project):
    assert (await project.run(ROWS % "$folder")).status == "success"
    assert sum("Write {{ folder }}" in warning for warning in project.warnings) == 1
