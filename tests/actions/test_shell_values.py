"""Values in commands, run by the real shells: dash on Debian, and bash as macOS runs it."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from loopkit import ActionError, Template
from loopkit._builtin.shell.command import prepare

SHELLS = [path for name in ("dash", "bash") if (path := shutil.which(name))] or ["/bin/sh"]
AWKWARD = "a  b;touch made 'c' \"d\" $(touch made) `touch made` * \\ $HOME #\nEOF\n) }"
PAYLOADS = [AWKWARD, "x[$(touch made)]", "'; touch made; '", '"; touch made; "', "\ntouch made\n"]


def command_of(text, value=""):
    """Prepare a command in which § stands for a value."""
    parts = [part for literal in text.split("§") for part in (literal, Template.Value(value))]
    return prepare(Template(tuple(filter(None, parts[:-1]))))


def run(shell, text, value, folder):
    command = command_of(text, value)
    return subprocess.run(
        command.arguments,
        executable=shell,
        env={"PATH": os.environ["PATH"], **command.carried},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=20,
    )


@pytest.fixture(params=SHELLS)
def shell(request):
    return request.param


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("show §", "<§>"),
        ("show a§b §§", "<a§b><§§>"),
        ("show \"a § b\" 'a § b'", "<a § b><a § b>"),
        ("show \"it's §\" 'say \"§'", "<it's §><say \"§>"),
        ("show \\'§ \\\"§ \\\\§ \\$§", "<'§><\"§><\\§><$§>"),
        ("show '\\§' '$§' \"\\\\§\"", "<\\§><$§><\\§>"),
        ("x=1; show $x§ §#§", "<1§><§#§>"),
        ('show "$(show § \'§\' "§")" §', "<<§><§><§>><§>"),
        ("show \"`show § '§'`\" §", "<<§><§>><§>"),
        ('x=`show "\\`show §\\`"`; show "$x"', "<<<§>>>"),
        ('show ${no:-§} "${no:-§}" ${no:-\'§\'} "${no:-"§"}"', "<§><§><§><§>"),
        ("show \"${no:-'§'}\"", "<'§'>"),
        ('x=§end; show "${x#§}" "${x%%\'§\'end}"', "<end><>"),
        ("# it's §\nshow § # \"§\nshow §", "<§><§>"),
        ('cat <<EOF\nit\'s "§" $(show §)\nEOF\nshow §', 'it\'s "§" <§>\n<§>'),
        ("cat <<-A; cat <<'B'\n\t§\n\tA\nit's\nB\nshow §", "§\nit's\n<§>"),
        ("cat <<EOF; show §\na\\\nEOF\n§\nEOF", "aEOF\n§\n<§>"),
        ("f() { shift; show §; }; f 1 2; set -- a; show § $#", "<§><§><1>"),
        ("IFS=a; set -u; show §", "<§>"),
        ("case § in a|b) ;; §) show §;; esac", "<§>"),
        ('show "$(case a in (b) ;; a) show §;; esac; show §)§"', "<<§><§>§>"),
        ('show "$( (show §); show §)§"', "<<§><§>§>"),
        ('for x in § §; do show "$x"; done', "<§><§>"),
        ("show $((1 << (2))) § $(($(printf %.0s1 §) + 1))", "<4><§><2>"),
        ("x=§; trap 'show \"$x\"' EXIT", "<§>"),
        ('f() { local x=§; show "$x"; }; f', "<§>"),
        ("sh -c 'printf %s \"$1\"' sh §", "§"),
        ("X=§ printenv X; env | grep -ci ^_lk", "§\n0\n"),
    ],
)
def test_a_value_arrives_whole_wherever_it_stands(shell, tmp_path, text, expected):
    (tmp_path / "a file for the star").touch()
    done = run(shell, f"show() {{ printf '<%s>' \"$@\"; }}\n{text}", AWKWARD, tmp_path)
    assert (done.stdout, done.stderr) == (expected.replace("§", AWKWARD), "")
    assert not (tmp_path / "made").exists()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_value_is_one_element_of_a_bash_array(tmp_path):
    done = run("bash", 'a=(§ x §); a[1]=§; printf "<%s>" "${a[@]}"', AWKWARD, tmp_path)
    assert done.stdout == f"<{AWKWARD}>" * 3


def test_an_empty_value_is_still_a_word(shell, tmp_path):
    assert run(shell, "set -- § '§'; echo $#", "", tmp_path).stdout == "2\n"


def test_a_value_may_name_the_program_of_a_written_command(shell, tmp_path):
    assert run(shell, "§ hello", "echo", tmp_path).stdout == "hello\n"


def test_the_shell_reports_the_lines_that_the_author_wrote(shell, tmp_path):
    assert " 2: " in run(shell, "true §\nno-such-program §", "a\nb", tmp_path).stderr


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("§", "| trusted"),
        (' "§"\n', "| trusted"),
        ("cd x && § § > log", "whole command"),
        ("if A=1 §; then :; fi", "whole command"),
        ("echo $(§)", "whole command"),
        ("echo $((§ + 1))", "{{ n + 1 }}"),
        ('echo "$(( (1) + "§" ))"', "arithmetic"),
        ("echo $((${x:-§}))", "arithmetic"),
        ("((n = §))", "arithmetic"),
        ("echo $[§]", "arithmetic"),
        ("let n=§", "arithmetic"),
        ("a[§]=1", "arithmetic"),
        ("[[ a && 1 -lt § ]]", "arithmetic"),
        ("cat <<EOF\n$((§))\nEOF", "arithmetic"),
        ("cat <<'EOF'\n§\nEOF", "<<EOF without quotes"),
        ('cat <<- "EOF"\n§\nEOF', "quoted here-document"),
        ("cat <<\\EOF\n§\nEOF", "quoted here-document"),
        ("cat <<§\nx", "delimiter"),
        ("echo \\§", "backslash"),
        ('echo "C:\\§"', "backslash"),
        ('echo "$§"', "\\$ for a dollar"),
        ("echo ${§}", "${…}"),
        ("echo ${x:§}", "${…}"),
        ("echo $'\\t§'", "printf"),
        ("echo a >&§", "2>&1"),
        ("eval echo §", "Set a variable"),
        ("command eval 'echo §'", "eval"),
        ("trap 'rm §' EXIT", "trap"),
        ("ls | xargs /bin/bash -e -c 'echo §'", "after the script"),
        ("bash -eo pipefail -c -- 'echo §'", "after the script"),
        ("a[1 + (§)]=1", "arithmetic"),
        ("a=(x [§]=1)", "a[1]={{ name }}"),
        ("echo ${x:=§}", "double quotes"),
        ("eval &>log §", "Set a variable"),
        ("function f { eval §; }", "Set a variable"),
        ("read §", "fixed name"),
        ("f() { local §=1; }", "fixed name"),
        ("printf -v § x", "fixed name"),
        ("[[ -v § ]]", "fixed name"),
        ("echo " + "$(" * 2000, "nested too deeply"),
        ("echo \0", "NUL"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_value_that_cannot_stand_safely_is_refused_with_a_remedy(text, remedy):
    with pytest.raises(ActionError) as refusal:
        command_of(text)
    assert remedy in str(refusal.value) and not refusal.value.retry


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('ls ${a} "${b:-x}" ${#c} ${d.e} `echo ${f}` $((${g}))', "abcdfg"),
        ("cat <<EOF\n'${a}'\nEOF\ncat <<'EOF'\n${b}\nEOF", "a"),
        ("echo '${a}' \\${b} $c # ${d}", ""),
        ("a=1; export b=2; for c in 1; do read -r d; echo ${a}${b}${c}${d}${e}; done", "e"),
        ("echo a=1 ${a}", "a"),
    ],
)
def test_a_script_tells_the_braced_names_that_it_reads_and_never_sets(text, names):
    assert command_of(text).braced == list(names)


def joined(pieces, before="", after=""):
    return st.lists(pieces, min_size=1, max_size=3).map(lambda p: before + "".join(p) + after)


def words_around(word):
    """Grow a word that is valid in every shell, and that expands to one field."""
    command = st.builds(
        str.replace,
        st.sampled_from(
            [
                "printf %s. ¤",
                " (printf %s. ¤) ",
                "case a in (a) printf %s. ¤;; esac",
                ": # it's §\nprintf %s. ¤",
                "cat <<EOF\n'§'\nEOF\nprintf %s. ¤",
                "f() { printf %s. ¤; }; f",
            ]
        ),
        st.just("¤"),
        word,
    )
    backquoted = word.map(lambda w: w.replace("\\", "\\\\").replace("`", "\\`"))
    in_quotes = st.sampled_from(["§", "'", " ", '\\"', "\\\\", "#", ")", "${no:-§}"])
    return st.one_of(
        joined(word),
        joined(in_quotes | command.map("$({})".format), '"', '"'),
        word.map("${{no:-{}}}".format),
        backquoted.map('"$(x=`printf %s. {}`; printf %s "$x")"'.format),
    )


WORDS = st.recursive(
    st.sampled_from(["§", "a", "\\'", '\\"', "\\ ", "a#"])
    | joined(st.sampled_from(["§", '"', "\\", " ", "$", "#"]), "'", "'"),
    words_around,
    max_leaves=6,
)
FRAGMENTS = [
    *"§§§§§'\"`\\$(){}#;|& \n*=-",
    *["$(", "$((", "))", "${x", "${x:-", "${x#", "$'", "((", "[[ ", " ]]", " -eq ", "x=", "x["],
    *["; ", "x=(", "[", "]=1)", "${x=", "&>", "declare ", "read ", "test -v ", "unset "],
    *["]=", "<<E", "<<'E'", "\nE\n", "case a in ", ";;", " esac", "echo ", "eval ", ">&", "\\\n"],
]


@settings(max_examples=150)
@given(word=WORDS)
def test_any_value_acts_as_a_plain_word_would_in_its_place(shell, tmp_path, word):
    text = f"printf '<%s>' {word}"
    plain = run(shell, text.replace("§", "PLAIN"), "", tmp_path)
    done = run(shell, text, AWKWARD, tmp_path)
    assert done.stdout == plain.stdout.replace("PLAIN", AWKWARD)


@settings(max_examples=100)
@given(rest=st.text("§§§a =,%+@:./-é#~*'\n", max_size=6), value=st.sampled_from([AWKWARD, ""]))
def test_a_shortcut_has_the_arguments_that_the_shell_would_give(shell, tmp_path, rest, value):
    text = f"show {rest}"
    try:
        shortcut = command_of(text, value).shortcut
    except ActionError:
        shortcut = None
    assume(shortcut)
    done = run(shell, f"show() {{ printf '<%s>' show \"$@\"; }}\n{text}", value, tmp_path)
    assert done.stdout == "".join(f"<{word}>" for word in shortcut)


@settings(max_examples=400)
@given(fragments=st.lists(st.sampled_from(FRAGMENTS), max_size=12), value=st.sampled_from(PAYLOADS))
def test_any_text_is_run_or_refused_and_no_value_becomes_code(shell, tmp_path, fragments, value):
    with suppress(ActionError):
        run(shell, "echo " + "".join(fragments), value, tmp_path)
    assert not (tmp_path / "made").exists()
