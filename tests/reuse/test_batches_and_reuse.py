"""A batch under `creates`, `--update`, `--redo` and `--limit`, which all go by single items."""

from pathlib import Path

import pytest

import loopkit

PACK = """
    vars: {rows: [{id: a, n: 1}, {id: b, n: 1}], folder: out, version: 1, bad: none}
    steps:
      - name: pack
        loop__ref: rows
        key: item.id
        batch: 2
        pause: 0
        action: shell.run
        creates: "{{ folder }}/{{ item[0].id }}"
        fail_when: bad in output.stdout
        params:
          command: echo {{ item | join(attribute='id') }} | tee -a paid {{ target }}
          stdin__ref: item
"""


def test_a_file_does_not_stand_for_items_that_it_does_not_hold(project, paid):
    project.write("p.yaml", PACK)
    project.cli("run", "p.yaml", "--limit", 1)
    for expected in ["a", "ab"], []:
        assert (project.cli("run", "p.yaml").returncode, paid()) == (0, expected)
    project.cli("resume", "--redo", "pack", "--item", "a")
    assert paid() == Path("out/a").read_text().split() == ["ab"]


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({}, []),
        ({"version": 2}, []),
        ({"folder": "other"}, ["ab"]),
        ({"bad": "b"}, ["ab"]),
        ({"rows": [{"id": "a", "n": 2}, {"id": "b", "n": 1}]}, ["ab"]),
    ],
)
async def test_an_update_sees_what_has_a_say_in_a_batch(project, paid, change, calls):
    await project.run(PACK)
    paid()
    await project.resume(update=True, vars=change)
    assert paid() == calls


async def test_an_update_sees_a_new_version_of_a_batchs_cache(project, paid):
    await project.run(PACK + "        cache: {version: '{{ version }}'}\n")
    await project.resume(update=True, vars={"version": 2})
    assert paid() == ["ab", "ab"]


def test_a_redo_passes_the_cache_though_its_batch_is_regrouped(project, paid, edit):
    project.write(
        "p.yaml",
        """
        steps:
          - loop: [a, b]
            batch: 2
            pause: 0
            steps:
              - name: ask
                loop__ref: item
                pause: 0
                cache: true
                action: shell.run
                params: {command: "echo {{ item }} >> paid"}
        """,
    )
    project.cli("run", "p.yaml")
    project.cli("resume", "--redo", "ask", "--limit", 0)
    edit("p.yaml", "[a, b]", "[b]")
    assert (project.cli("resume").returncode, paid()) == (0, ["a", "b", "b"])


def test_the_finished_steps_of_a_function_keep_its_batch_together(project, capsys):
    @loopkit.step
    def ask(word):
        print(word)

    def work(words):
        assert [ask(it) for it in words] and Path("mended").exists()

    with pytest.raises(loopkit.RunFailed):
        loopkit.map(work, [*"bcde"], batch=2, run_id="r", on_error="finish")
    project.write("mended", "")
    loopkit.map(work, [*"abcde"], batch=2, run_id="r", on_error="finish")
    assert capsys.readouterr().out.split() == [*"bcdea"]
