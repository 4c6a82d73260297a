"""`loopkit each`: its items, its command and what it prints."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopkit._cli.placeholders import Placeholders
from loopkit._language.errors import Place
from loopkit._language.expressions import Compiler
from loopkit._language.filters import standard_filters
from loopkit._language.splitting import has_expression

NAMES = [b"a b", b"it's", b'"q"', b"new\nline", b"-n", b"caf\xe9", b"$(touch bad)", b"{}", b"*"]


@pytest.fixture
def each(project):
    def run(*arguments, items=b"", **options):
        with project.start("each", *arguments, stdin=subprocess.PIPE, text=False, **options) as it:
            stdout, stderr = it.communicate(items, timeout=120)
        assert b"Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, it.returncode, stdout, stderr.decode())

    return run


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "[%s]"],
        ["printf [%s] {}"],
        ['printf [%s] "{}"'],
        ["printf [%s] '{}'"],
        ["sh", "-c", "printf [%s] {}"],
        ["--batch", "4", "printf", "[%s]"],
        ["--batch", "4", "printf [%s] {}"],
    ],
)
def test_any_name_reaches_the_command_as_it_is(each, project, command):
    done = each("-0", "-k", *command, items=b"\0".join(NAMES))
    assert (done.returncode, done.stdout) == (0, b"".join(b"[%s]" % name for name in NAMES))
    assert not (project.path / "bad").exists()


def test_files_with_any_name_are_matched_and_made(each, project):
    for name in NAMES:
        project.write(f"{os.fsdecode(name)}.in", name)
    done = each("--glob", "*.in", "--creates", "out/{/.}", "-o", "t.csv", "cp", "{}", "{target}")
    made = {os.fsencode(it.name): it.read_bytes() for it in (project.path / "out").iterdir()}
    assert (done.returncode, made) == (0, {name: name for name in NAMES})
    assert "not UTF-8" in done.stderr
    assert r"caf\xe9.in" in [*pandas.read_csv("t.csv")["item"]]


@pytest.mark.parametrize(
    ("item", "parts"),
    [
        ("in/a.tar.gz", "in/a.tar|a.tar.gz|in|a.tar"),
        ("v1.2/notes", "v1.2/notes|notes|v1.2|notes"),
        ("./.profile", "./.profile|.profile|.|.profile"),
        ("/top.txt", "/top|top.txt|/|top"),
        ("https://h/x/y.z", "https://h/x/y|y.z|https://h/x|y"),
    ],
)
def test_the_parts_of_a_path(each, item, parts):
    assert each("echo", "{.}|{/}|{//}|{/.}", ":::", item).stdout.decode() == f"{parts}\n"


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"{}%#$ a\r\n'\\", "{% raw %}", "{% endraw %}", "{}"])))
def test_all_but_a_placeholder_stays_as_it_was_typed(pieces):
    class Names:
        def lookup(self, name):
            return {"item": "\0", "iteration": {"number": "\1"}}[name]

    word = "".join(pieces)
    _, text, *_ = Placeholders(None, False, False).command(["program", word, "{}"])
    if has_expression(text):
        text = str(
            Compiler(standard_filters(Path()), {})
            .compile(text, False)
            .as_template(Place(""))(Names())
        )
    assert text.replace("\0", "{}").replace("\1", "{#}") == word


def test_lines_are_read_as_people_save_them(each):
    assert each("-k", "echo", "[{}]", items=b"\xef\xbb\xbfa\r\n\r\n \n b\rc").stdout == (
        b"[a]\n[ b]\n[c]\n"
    )


def test_nul_bytes_without_the_option_are_named(each):
    done = each("echo", items=b"a\0b\0")
    assert (done.returncode, done.stdout, "give -0" in done.stderr) == (1, b"", True)


def test_both_streams_come_unchanged_and_only_from_the_last_attempt(each):
    script = r"printf 'out\377'; printf err >&2; test -e tried || { touch tried; exit 1; }; : {}"
    done = each("-q", "--retries", 1, script, items=b"1")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"out\xff", "err")


def test_keep_order_waits_for_an_earlier_item_and_tags_each_line(each):
    script = "until test {} = 3 -o -e 3; do sleep 0.01; done; printf 'x\\ny'; touch {}"
    done = each("-k", "--tag", "-j", 3, "--where", "item != 2", script, items=b"1\n2\n3\n")
    assert done.stdout == b"1\tx\n1\ty\n3\tx\n3\ty\n"


def test_a_hit_prints_the_same_and_an_edited_file_or_script_is_none(each, project):
    project.write("count.sh", 'echo >> calls; cat "$1"; echo note >&2')
    project.write("a.txt", "one")

    def run():
        done = each("-q", "--cache", "--glob", "*.txt", "sh", "count.sh")
        return done.stdout, done.stderr, len((project.path / "calls").read_text())

    assert [run(), run()] == [(b"one", "note\n", 1)] * 2
    project.write("a.txt", "two")
    assert run() == (b"two", "note\n", 2)
    project.write("count.sh", "echo >> calls; printf new")
    assert run() == (b"new", "", 3)


def test_commands_run_where_the_user_stands_also_on_a_resume(each, project):
    project.write("loopkit.toml", "")
    folder = project.write("sub/a.txt", "here").parent
    script = "test -e mended; cat {} > {target}"
    assert (
        each(
            "--glob", "*.txt", "--creates", "{.}.out", "-o", "t.jsonl", script, cwd=folder
        ).returncode
        == 1
    )
    project.write("sub/mended", "")
    assert project.cli("resume").returncode == 0
    assert (folder / "a.out").read_text() == "here"
    assert json.loads((folder / "t.jsonl").read_text())["status"] == "success"


def test_a_table_gives_cells_and_leaves_other_braces(each, project):
    project.write("t.csv.gz", gzip.compress(b"Shop ID,price\n007,2\n"))
    done = each("--from", "t.csv.gz", "echo", "{shop_id} {print} %{price} {{.Id}} { price } {}")
    assert (
        done.stdout == b'007 {print} %{price} {{.Id}} { price } {"Shop ID": "007", "price": "2"}\n'
    )


def test_the_options_of_xargs_work(each):
    done = each("-P", 2, "-r", "-n", 1, "-k", "-I", "%", "echo", "<%>", items=b"a\nb\n")
    assert done.stdout == b"<a>\n<b>\n"
    assert each("-I", "%", "echo", "%", ":::", "5%").stdout == b"5%\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nosuch"], "'nosuch' is not a program"),
        (["--joblog", "log", "echo"], "give -o FILE"),
        (["--from", "t.csv", "echo", "{ulr}"], "Did you mean {url}?"),
        (["--from", "t.csv", "echo ${url}"], "For the cell, write {url}"),
        (["--from", "t.csv", "echo {{ url }}"], "Here, write {url}"),
        (["--from", "t.csv", "echo", "{.}"], "Name one, as in {url}"),
        (["--from", "t.csv", "--glob", "*", "echo"], "one source of items"),
        (["--from", "t.csv", "-o", "t.csv", "echo"], "is also the input"),
        (["--glob", "*.csv", "-o", "t.csv", "echo"], "is also the input"),
        (["--sheet", "1", "echo"], "--sheet needs --from"),
        (["--key", "id", "echo"], "a line has no columns"),
        (["cp", "{}", "{target}"], "--creates PATH"),
        (["--batch", 2, "--creates", "{}.gz", "echo"], "Name it by {#}"),
        (["echo", ":::", "a", ":::", "b"], "::: once"),
        (["cp", "{1}", "out/"], "{1} is neither a column nor a placeholder"),
        (["--from", "t.csv", "mkdir", "{customer}"], "{customer} is neither"),
        (["echo hi # a note"], "Write {} where it goes"),
        (["for n in 1 2; do echo $n; done"], "Write {} where it goes"),
        (["timeout", 3, "sh", "-c", "echo {}"], """sh -c 'echo "$1"' sh {}"""),
        (["--where", "item = 1", "echo"], "--key or --suspend-when: syntax error"),
        (["--rate", "fast", "echo"], "is not a rate"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_run(each, project, arguments, cause):
    project.write("t.csv", "url,n\na,1\n")
    done = each(*arguments, items=b"a\n")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not project.state.exists()


def test_a_terminal_is_not_waited_on(project):
    near, far = os.openpty()
    done = project.cli("each", "echo", stdin=far)
    os.close(near), os.close(far)
    assert (done.returncode, "nothing is piped" in done.stderr) == (2, True)


def test_another_command_under_a_known_id_is_refused(each):
    each("--run-id", "job", "echo", items=b"a\n")
    assert each("--run-id", "job", "-j", 1, "echo", items=b"b\na\n").stdout == b"b\n"
    refused = each("--run-id", "job", "echo", "x", items=b"a\n")
    assert (refused.returncode, "another command" in refused.stderr) == (2, True)


def test_the_same_command_in_another_folder_is_refused(each, project):
    project.write("loopkit.toml", "")
    folders = [project.write(f"{name}/f", name).parent for name in "ab"]
    codes = [each("--run-id", "job", "cat", ":::", "f", cwd=it).returncode for it in folders]
    assert codes == [0, 2]


def test_a_number_is_never_given_twice(each):
    command = "--run-id", "job", "echo", "{#}{}"
    assert [each(*command, items=it).stdout for it in (b"b", b"a\nb")] == [b"1b\n", b"2a\n"]


def test_the_file_of_a_batch_is_made_again_for_other_items(each, project):
    for items in (b"1\n2\n3", b"1\n2\n3\n4"):
        each("-n", 2, "--creates", "out{#}", "echo {} > {target}; echo >> calls", items=items)
    assert [(project.path / it).read_text() for it in ("out3", "calls")] == ["3 4\n", "\n" * 3]


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("printf [%s] in/{.}.x", "[in/a b.x][in/c.x]"),
        ('printf [%s] "{}"|cat', "[a b][c]"),
        ('printf [%s] "got {} here"', "[got a b c here]"),
    ],
)
def test_a_batch_repeats_the_word_round_its_items(each, script, printed):
    assert each("-n", 2, script, ":::", "a b", "c").stdout.decode() == printed


def test_a_number_works_in_arithmetic_and_code_does_not(each, project):
    done = each("-k", "n={}; echo $(( {} * 2 + {#} )) ${#n}", ":::", "21", "a[$(touch bad)]")
    assert (done.returncode, done.stdout, (project.path / "bad").exists()) == (1, b"43 2\n", False)


def test_a_password_from_the_environment_does_not_keep_a_run_from_resuming(each, project):
    each("test -e mended; : https://ada:${PASSWORD:-}@host/{}", items=b"a")
    project.write("mended", "")
    assert project.cli("resume").returncode == 0


@pytest.mark.parametrize("scheme", ["postgresql", "https"])
def test_a_password_in_the_command_is_not_kept(each, project, scheme):
    command = ["--run-id", "job", f": {scheme}://ada:hunter2pw@db/x {{}}; echo hi; test -e mended"]
    assert "repeat the whole command" in each(*command, items=b"a\n").stderr
    assert not any(
        b"hunter2pw" in it.read_bytes() for it in project.state.rglob("*") if it.is_file()
    )
    assert project.cli("resume").returncode == 2
    project.write("mended", "")
    assert each(*command, items=b"a\n").returncode == 0


def test_the_first_lines_of_the_readme_work(project):
    project.write("logs/a b.log", "text")
    project.write("page", "12345")
    pandas.DataFrame({"url": [f"file://{project.path}/{it}" for it in ("page", "late")]}).to_excel(
        "shops.xlsx", index=False, engine="openpyxl"
    )
    script = """
        find . -name '*.log' | loopkit each -j 8 gzip {}
        loopkit each --from shops.xlsx -o sizes.csv 'curl -fsS {url} | wc -c' || printf 123 > late
        loopkit resume
    """
    env = {"PATH": os.pathsep.join([sys.executable.rpartition("/")[0], os.environ["PATH"]])}
    subprocess.run(["bash", "-ec", script], env=env, check=True, capture_output=True)
    assert (project.path / "logs/a b.log.gz").exists()
    assert [*pandas.read_csv("sizes.csv")["output"]] == [5, 3]


@pytest.mark.parametrize("command", [["echo", "{name}"], ["echo {name} | cat"]])
def test_a_cell_that_the_locale_cannot_spell_names_the_locale(project, each, monkeypatch, command):
    project.write("names.csv", "name,age\nZoë,7\n")
    monkeypatch.setenv("PYTHONUTF8", "0")
    monkeypatch.setenv("LC_ALL", "C")
    refused = each("--from", "names.csv", *command)
    assert refused.returncode == 1
    assert r"holds '\xeb', which the locale's encoding lacks" in refused.stderr
    assert "LC_ALL=C.UTF-8" in refused.stderr
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    assert each("--from", "names.csv", *command).stdout == "Zoë\n".encode()
