import json

import pytest

PIPELINE = """
    steps:
      - name: l
        loop: [a, b, c]
        pause: 0
        on_error: ignore
        %s
        steps:
          - {name: fetch, action: pay, params: {word: "fetch-{{ item | join }}"}}
          - {name: ask, action: pay, cache: true, params: {word: "ask-{{ item | join }}"}}
          - {name: parse, action: fail, condition: steps.ask.data == 'ask-b'}
          - {name: last, action: pay, params: {word: "last-{{ item | join }}"}}
      - {name: sum, action: pay, params: {word: "sum-{{ steps.l.data | list | length }}"}}
      - {name: other, action: pay, params: {word: other}}
"""


@pytest.fixture
def start(project, paid):
    project.write("loopkit.toml", 'plugins = ["pay.py"]')
    project.write(
        "pay.py",
        """
        import loopkit

        @loopkit.action("pay")
        def pay(ctx, word: str):
            with open("paid", "a") as paid, open("keys", "a") as keys:
                print(word, file=paid)
                print(ctx.idempotency_key, file=keys)
            return word
        """,
    )

    def run(keys=""):
        project.write("p.yaml", PIPELINE % keys)
        assert project.cli("run", "p.yaml").returncode == 0
        paid()

    return run


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ("", "ask", "ask-a last-a ask-b ask-c last-c sum-3"),
        ("", "ask --failed", "ask-b sum-3"),
        ("", "ask --item c --item a", "ask-a last-a ask-c last-c sum-3"),
        ("key: item | upper", "last --item C", "last-c sum-3"),
        ("", "l --item c", "fetch-c ask-c last-c sum-3"),
        ("", "l --failed", "fetch-b ask-b sum-3"),
        ("", "sum", "sum-3 other"),
        ("batch: 2", "ask --item b", "ask-ab last-ab sum-3"),
        ("batch: 2", "l --item b", "fetch-ab ask-ab last-ab sum-3"),
    ],
)
def test_the_step_and_the_later_ones_run_with_new_keys(project, paid, start, keys, options, words):
    start(keys)
    assert project.cli("resume", "--redo", *options.split()).returncode == 0
    assert paid() == words.split()
    used = (project.path / "keys").read_text().split()
    assert len(used) == len(set(used))


def test_a_redo_that_stops_goes_on_with_a_plain_resume(project, paid, start):
    start()
    project.cli("resume", "--redo", "ask", "--limit", 1)
    assert paid() == ["ask-a", "last-a"]
    project.cli("resume")
    assert paid() == ["ask-b", "ask-c", "last-c", "sum-3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--redo aks", "no step 'aks' has run in this run. Did you mean 'ask'?"),
        ("--redo ask --item a --item x", "not run for an item 'x'. Items go by keys such as 'a'"),
        ("--redo other --item a", "It is in no loop"),
        ("--redo other --failed", "has run for no failed item"),
        ("--redo ask --redo last", "takes one step"),
        ("--failed", "for --redo STEP"),
    ],
)
def test_a_slip_is_refused_and_changes_nothing(project, paid, start, options, message):
    start()
    before = json.loads(project.cli("show", "--json").stdout)
    refused = project.cli("resume", *options.split())
    assert (refused.returncode, message in refused.stderr) == (2, True)
    assert json.loads(project.cli("show", "--json").stdout) == before
    project.cli("resume", "--retry-failed")
    assert not [it for it in paid() if it.startswith("ask")]
