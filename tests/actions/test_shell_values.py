"""Values in commands, run by the real shells: bash, and dash for systems without it."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from loopkit import ActionError, Template
from loopkit._builtin.shell.command import prepare
from loopkit._builtin.shell.hazards import refuse_code_in_arithmetic

SHELLS = [path for name in ("dash", "bash") if (path := shutil.which(name))] or ["/bin/sh"]
AWKWARD = "a  b;touch made 'c' \"d\" $(touch made) `touch made` * \\ $HOME #\nEOF\n) }"
SUBSCRIPT = "PATH[$(touch made)]"
PAYLOADS = [AWKWARD, SUBSCRIPT, "'; touch made; '", '"; touch made; "', "\ntouch made\n"]


def template_of(text, value=""):
    """Make a command in which § stands for a value."""
    parts = [part for literal in text.split("§") for part in (literal, Template.Value(value))]
    return Template(tuple(filter(None, parts[:-1])))


def command_of(text, value="v"):
    return prepare(template_of(text, value))


def run(shell, text, value, folder):
    """Run it without the strict options, under which less of a script would be reached."""
    command = prepare([Template((shell,)), Template(("-c",)), template_of(text, value)])
    found = command.found
    refuse_code_in_arithmetic(found.evaluated, found.filled, command.carried.values())
    return subprocess.run(
        command.arguments,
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


@pytest.mark.parametrize(
    "text",
    [
        "cat <(printf %s §)",
        "cat <(:) - <<< § | head -c -1",
        "tee >(cat) > /dev/null < <(printf %s §)",
        "diff <(echo §) <(echo §) -L § && printf %s §",
        "[[ § == § && -n § ]] && [ § = § ] && printf %s § |& cat",
        'x=§; for i in 1 {2..3}; do n=$((i + ${#x})); done; n=0; ((n++)); printf %s "$x"',
        'a=(§); printf %s "${a[@]}" "${a[5]}"',
        'f() { local -r x=§; printf %s "$x"; }; f',
    ],
)
def test_a_value_arrives_whole_in_what_bash_adds(tmp_path, text):
    assert run("bash", text, SUBSCRIPT, tmp_path).stdout == SUBSCRIPT
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            (f"x=§; {use}", SUBSCRIPT)
            for use in [
                *["echo $((x))", "(($x))", "echo $[x]", "let y=x", "y=$x; ((y))", "[[ x -gt 1 ]]"],
                *["[[ 1 -eq $x ]]", "echo ${PATH:x}", "echo ${PATH:0:x}", "a=(1); echo ${a[x]}"],
                *["a[x]=1", "a=([x]=1)", "echo ${!x}", 'unset "$x"', 'read "$x" <<< 1'],
                *['test -v "$x"', 'printf -v "$x" 1', "declare -i y; y=$x", "cat <<E\n$((x))\nE"],
                *["for ((i = 0; i < x; i++)); do :; done", "a=(1); echo ${#a[x]}"],
            ]
        ],
        ("declare -i n=§", SUBSCRIPT),
        ("declare -n n=§; echo $n", SUBSCRIPT),
        ("RANDOM=§", SUBSCRIPT),
        ("export OPTIND=§", SUBSCRIPT),
        ("f() { echo $(($1)); }; f §", SUBSCRIPT),
        ("echo $(($(echo §)))", SUBSCRIPT),
        ("for n in §; do ((n)); done", SUBSCRIPT),
        ("n=0; read n <<< §; ((n))", SUBSCRIPT),
        ("printf -v n %s §; ((n))", SUBSCRIPT),
        (': "${n:=§}"; ((n))', SUBSCRIPT),
        (": §; ((_))", SUBSCRIPT),
        ("printf § x", f"-v{SUBSCRIPT}"),
        ("x=§; [ -n $x ]", "a -a -v PATH[$(>made)]"),
        ('x=§; let "PATH[$x]"', "$(touch made)"),
        ("declare -a a=§", "($(touch made))"),
        ("a=(); declare a=§", "($(touch made))"),
        ("compgen -W §", "$(touch made)"),
        ("mapfile -c 1 -C § <<< 1", "touch made"),
        ("BASH_ENV=§ bash -c :", "$(touch made)"),
        ("PS4=§; set -x; :", "$(touch made)"),
        ("if ((1)) then eval §; fi", "touch made"),
    ],
)
def test_a_value_that_bash_would_run_is_refused(tmp_path, text, value):
    with pytest.raises(ActionError):
        run("bash", text, value, tmp_path)
    unguarded = ["bash", "-c", text.replace("§", '"$V"')]
    subprocess.run(unguarded, env=os.environ | {"V": value}, cwd=tmp_path, capture_output=True)
    assert (tmp_path / "made").exists()


def test_a_number_may_go_through_a_variable_into_arithmetic(shell, tmp_path):
    assert run(shell, "n=§; echo $((n + 1))", 41, tmp_path).stdout == "42\n"


@pytest.mark.parametrize(
    "text",
    [
        *["rm ./out/§", "rm §/*", "rm /§", 'rm "out/§"', "rm 'out/§/a'", 'rm "§"/a', "rm a/§§/b"],
        *["rm $HOME/§;", "d=§/a", "echo > a/§", "x=$(ls a/§)", "x=`ls §/a`", "a=(x §/y)"],
        *["cp --to=§/a b", "tar -C§/a", "rsync a host:§/b", "docker run -v /a/§:/b c"],
        *["curl http://h/users/§?all", "curl http://§/a", 'rm "$(echo a)"/§', "sed -n /§/p"],
        *["for d in a/§; do :; done", "sed s/a/b/ out/§", "ls s/a/§/", "cat <(ls a/§)"],
    ],
)
def test_an_empty_value_is_refused_as_a_segment_of_a_path(text):
    command_of(text, "a")
    with pytest.raises(ActionError, match="is empty"):
        command_of(text, "")


@pytest.mark.parametrize(
    "text",
    [
        *["ls a/ § /b", "ls a/b§", "ls a/§.txt", "ls a/year=§/b", "ls 'a/§ b'", "x=§", "ls # a/§"],
        *["sed 's/a/§/g' f", "x=$(sed -e s/a/§/)", "curl http://h/a?b=§", "cat <<E\na/§\nE"],
    ],
)
def test_an_empty_value_may_stand_elsewhere(text):
    assert command_of(text, "").carried == {"_LK0": ""}


def test_an_empty_value_is_a_segment_also_after_a_value_that_ends_with_a_slash():
    with pytest.raises(ActionError, match="is empty"):
        prepare(Template(("rm ", Template.Value("out/"), Template.Value(""))))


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
        ("echo {1..§}", "seq"),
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
    *["x=§; ", "x=§; ", "x", "$x", "${!x}", "${x:", "<(", "let ", "-i ", "-a ", "printf "],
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
