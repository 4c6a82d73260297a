"""`shell.run` in pipelines: its params, its data and its errors."""

import json
import shutil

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


async def test_output_that_is_not_utf8_is_kept_as_bytes_under_another_key(project):
    data = await data_of(project, command=r"printf 'é\377\n'; echo é >&2")
    assert data == {"exit_code": 0, "stdout_bytes": b"\xc3\xa9\xff\n", "stderr": "é"}
    assert "iconv" in project.warnings[0]


async def test_such_output_reaches_a_command_unchanged_and_fails_a_step_that_wants_text(project):
    result = await project.run(r"""
        steps:
          - {name: a, action: shell.run, params: {command: 'printf "M\374"'}}
          - action: shell.run
            params:
              command: '{ cat; printf %s {{ steps.a.data.stdout_bytes }} "$E"; } > out'
              env: {E: "{{ steps.a.data.stdout_bytes }}"}
              stdin: "{{ steps.a.data.stdout_bytes }}"
          - params: {output: "{{ steps.a.data.stdout }}"}
    """)
    assert (project.path / "out").read_bytes() == b"M\xfc" * 3
    assert result.status == "failure" and "stdout_bytes" in result.error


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
    command = "set -- {% for n in range(10000) %}{{ 'a b' }} {% endfor %}; echo $# ${!_LK@}"
    assert (await data_of(project, command=command))["stdout"] == "10000"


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
        ({"command": "printf %20000s x >&2; false"}, f"exit code 1: …{' ' * 9999}x"),
        ({"command": "true", "ok_codes": [1]}, "exit code 0"),
        ({"command": "kill -s TERM $$"}, "killed by SIGTERM"),
        ({"command": ["ls -l"]}, "each argument is an item of its own"),
        ({"command": ["./plain.txt"]}, "chmod +x"),
        ({"command": ["{{ '' }}"]}, "cannot start ''"),
        ({"command": "true", "cwd": "nowhere"}, "Mend 'cwd'"),
        ({"command": "true", "env": {"A=1": ""}}, "'A=1' cannot name"),
        ({"command": "echo {{ 'a\\x00b' }}"}, "NUL"),
        ({"command": "echo {{ 'x' * 3000000 }}"}, "'stdin'"),
        ({"command": "cat", "stdin": "{{ '\\ud83d' }}"}, "half of a character"),
        ({"command": "yes"}, "64 MB to stdout"),
        ({"command": "yes >&2"}, "64 MB to stderr"),
    ],
    ids=lambda it: str(it)[:40],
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


async def test_a_variable_after_a_bare_dollar_fails_and_draws_one_warning(project):
    assert "folder: unbound variable" in (await project.run(ROWS % "$folder")).error
    assert sum("Write {{ folder }}" in warning for warning in project.warnings) == 1


@pytest.mark.parametrize(
    ("command", "remedy", "relaxed"),
    [
        ("cd nowhere\ntouch after", "|| true", "set +e; "),
        ("x=$(cd nowhere; pwd)\ntouch after", "set +e", "set +e; "),
        ("cat nothing | sort && touch after", "set +o pipefail", "set +o pipefail; "),
        ("yes | head -1 && touch after", "such as head", "set +o pipefail; "),
        ("touch after$nothing", "${nothing:-}", "set +u; "),
    ],
)
async def test_a_script_is_strict_and_says_how_to_relax(project, command, remedy, relaxed):
    assert remedy in await error_of(project, command=command)
    assert not (project.path / "after").exists()
    await data_of(project, command=relaxed + command)
    assert (project.path / "after").exists()


@pytest.mark.parametrize(
    "command",
    [
        "# One command.\nls nothing > list\n",
        "true &&\n  false",
        "if true; then\n echo no >&2\n exit 3\nfi\n",
        "set +e; true; false",
        "echo ${nothing:?is needed}",
        'set +e; nothing=1; nothing "$nothing"',
        ["sh", "-c", "true; false"],
    ],
)
async def test_a_failure_that_strictness_did_not_cause_has_no_advice_on_it(project, command):
    assert "set +" not in await error_of(project, command=command)


@pytest.mark.parametrize(
    "command",
    [
        "false; touch after",
        "for n in 1 2; do\n test $n = 2\n touch after\ndone",
        "f() { false; }\nf\ntouch after",
        "true; (false; touch after)",
        "echo $nothing; touch after",
        "grep $nothing /dev/null",
    ],
)
async def test_ok_codes_do_not_pass_a_script_that_stopped_half_way(project, command):
    assert "set +" in await error_of(project, command=command, ok_codes=[0, 1])
    assert not (project.path / "after").exists()


@pytest.mark.parametrize(
    "command",
    [
        "cd .; grep x /dev/null # None.\n",
        "cat <<EOF > f\na\nEOF\n< f grep x",
        "true\ntrue &&\n  false",
        "set +e; false; false",
        "true; exit 1; true",
        "false || true; ((0))",
        "x=$(false) || code=$?; exit $code",
        "if x=$(false; echo a); then false || exit; fi",
    ],
)
async def test_ok_codes_judge_the_end_of_a_script(project, command):
    assert (await data_of(project, command=command, ok_codes=[0, 1]))["exit_code"] == 1


async def test_bash_runs_no_code_from_the_environment(project):
    project.write(".bashrc", "touch made")
    env = {
        "BASH_ENV": "$(touch made)",
        "BASH_FUNC_echo%%": "() { touch made; }",
        "HOME": str(project.path),
        "SSH_CLIENT": "here",
        "SHLVL": 0,
    }
    data = await data_of(project, command="echo a", env=env)
    assert data == {"exit_code": 0, "stdout": "a", "stderr": ""}
    assert not (project.path / "made").exists()


@pytest.mark.parametrize(
    "params",
    [
        {"command": "n={{ 'PATH[$(touch made)]' }}; echo $((n + 1))"},
        {"command": "N=${N:-1}; echo $((N + 1))", "env": {"N": "PATH[$(touch made)]"}},
        {"command": "echo $((N + 1))", "env": {"N": "PATH[$(touch made)]"}},
        {"command": "read -r n; echo $((n + 1))", "stdin": "PATH[$(touch made)]\n"},
    ],
)
async def test_a_value_does_not_become_code_through_a_variable_in_arithmetic(project, params):
    assert "{{ n | int }}" in await error_of(project, **params)
    assert not (project.path / "made").exists()


async def test_without_bash_text_runs_in_a_strict_sh(project, monkeypatch):
    from loopkit._builtin.shell import command, strict

    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setattr(strict, "shell", strict.shell.__wrapped__)
    monkeypatch.setattr(command, "_plan_text", command._plan_text.__wrapped__)
    assert (await data_of(project, command="false | echo $(echo $0)"))["stdout"] == "sh"
    assert "set +e" in await error_of(project, command="false; true")
    assert "set +u" in await error_of(project, command="echo $nothing")


@pytest.mark.parametrize(
    "params",
    [
        {"command": "rm -r out/{{ '' }}"},
        {"command": ["rm", "-r", "out/{{ none }}"]},
        {"command": ["sh", "-c", "rm -r 'out/{{ none }}'"]},
        {"command": ["sh", "-c", 'rm -r "$1"', "sh", "out/{{ none }}/a"]},
        {"command": "rm -r a", "cwd": "out/{{ '' }}"},
    ],
)
async def test_an_empty_value_does_not_turn_a_path_into_its_folder(project, params):
    kept = project.write("out/a", "")
    assert "empty" in await error_of(project, **params)
    assert kept.exists()


async def test_the_log_has_each_stream_that_is_not_empty_and_no_value(project):
    await data_of(project, command="true")
    await data_of(project, command="echo 100% >&2\n: {{ 'private' }}")
    assert project.logged("debug") == ["stderr of 'echo 100% >&2 : {{ … }}':\n100%"]


async def test_the_log_has_32_kb_of_each_end(project):
    await error_of(project, command="seq 100000; exit 1")
    whole = "\n".join(map(str, range(1, 100_001)))
    [message] = project.logged("debug")
    left_out = f"\n[{len(whole) - 65536:,} bytes are left out]\n"
    assert message.partition("\n")[2] == whole[:32768] + left_out + whole[-32768:]


@pytest.mark.parametrize(
    "command",
    [
        "printf %32760s; printenv KEY; printf %99999s; printenv KEY; printf %32760s x",
        "printenv KEY; printf %9990s x",
        "printenv KEY; seq 19",
        'yes "$KEY"',
    ],
)
async def test_no_cut_leaves_part_of_a_secret(project, monkeypatch, command):
    monkeypatch.setenv("KEY", "\n".join(f"{'Q' * 200}{n}" for n in range(30)))
    steps = [{"action": "shell.run", "params": {"command": f"{command}; exit 1"}}]
    variables = {"key": {"secret": True, "env": "KEY"}}
    result = await project.run(json.dumps({"vars": variables, "steps": steps}))
    seen = "".join([result.error, *project.logged()])
    assert "***" in seen and "QQ" not in seen
