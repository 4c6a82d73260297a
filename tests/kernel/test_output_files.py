"""No write loses another item's data, or puts a file where it was not meant."""

import json
import os
import stat

import pytest

import loopkit


def writer(target="filename: 'out/{{ item.name }}.txt'", keys=""):
    return f"""
        steps:
          - {{name: rows, action: json.read, params: {{filename: rows.json}}}}
          - name: write
            action: file.write
            params: {{{target}, text: "{{{{ item.text }}}}"}}
            loop__ref: steps.rows.data
            parallel: 1
            on_error: finish
            {keys}
    """


TWINS = '[{"name": "a", "text": "first"}, {"name": "./a", "text": "second"}]'


@pytest.mark.parametrize("param", ["filename", "record"])
async def test_the_second_item_to_write_a_path_fails_also_on_resume(project, param):
    project.write("rows.json", TWINS)
    result = await project.run(writer(f"{param}: 'out/{{{{ item.name }}}}.txt'"))
    for outcome in (result, await project.resume()):
        assert "is also the file of item 1 of 'write'" in outcome.error
    assert [file.read_text() for file in project.path.rglob("a.txt")] == ["first"]


@pytest.mark.parametrize(
    "pipeline",
    [writer(keys="overwrite: true"), writer("overwrite: true, filename: out/a.txt")],
)
async def test_overwrite_keeps_the_last(project, pipeline):
    project.write("rows.json", TWINS)
    assert (await project.run(pipeline)).error is None
    assert (project.path / "out/a.txt").read_text() == "second"


def test_overwrite_on_a_body_is_refused(project):
    assert "Move it there" in project.problems("steps: [{overwrite: true, steps: []}]")


async def test_an_item_may_write_again_and_so_may_what_takes_its_place(project, probe):
    pipeline = """
        steps:
          - {action: file.write, params: {filename: a.txt, text: before}}
          - {name: rows, action: json.read, params: {filename: rows.json}}
          - name: all
            loop__ref: steps.rows.data
            retries: 1
            steps:
              - {action: file.write, params: {filename: a.txt, text: draft}}
              - {action: file.write, params: {filename: a.txt, text: "{{ item }}"}, loop: [inner]}
              - {action: probe, params: {value: "{{ item }}"}}
              - {action: file.write, params: {filename: a.txt, text: "{{ item }}"}}
    """
    project.write("rows.json", '["broken"]')
    probe.failing = {"broken", "mended"}
    assert "no broken" in (await project.run(pipeline)).error
    project.write("rows.json", '["mended"]')
    assert "no mended" in (await project.resume()).error
    probe.failing = set()
    assert (await project.run(pipeline.replace("name: all", "name: new"))).error is None
    assert (project.path / "a.txt").read_text() == "mended"


async def test_a_new_row_in_the_place_of_a_finished_one_does_not_take_its_file(project):
    first, second = json.loads(TWINS)
    project.write("rows.json", json.dumps([first, {"name": "b"}]))
    await project.run(writer())
    project.write("rows.json", json.dumps([second, first]))
    assert "is also the file of" in (await project.resume()).error
    assert (project.path / "out/a.txt").read_text() == "first"


async def test_a_renamed_loop_does_not_clash_with_its_old_self(project, probe):
    project.write("rows.json", '[{"name": "a", "text": "first"}]')
    pipeline = writer() + "      - {action: probe}"
    probe.failing = {"None"}
    await project.run(pipeline)
    probe.failing = set()
    project.write("p.yaml", "\n" + pipeline.replace("name: write", "name: save"))
    assert (await project.resume()).error is None


async def test_items_may_share_a_pipe_which_stays_one(project):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDWR)
    project.write("rows.json", TWINS)
    assert (await project.run(writer("filename: pipe"))).error is None
    assert os.read(reader, 100) == b"firstsecond"
    os.close(reader)
    assert (project.path / "pipe").is_fifo()


def test_stdout_is_written_into_where_it_is_a_file(project):
    project.write("rows.json", TWINS)
    project.write("p.yaml", writer("filename: /dev/stdout"))
    with (log := project.write("log", "earlier ")).open("a") as stdout:
        project.cli("run", "p.yaml", stdout=stdout)
    assert log.read_text() == "earlier firstsecond"


def test_a_temporary_file_has_the_mode_of_its_target(project):
    project.write("key.pem", "old").chmod(0o640)
    with loopkit.OutputFile(project.path / "key.pem", "key.pem") as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o640
        temporary.write_text("new")
    assert stat.S_IMODE((project.path / "key.pem").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("path", "is_refused"),
    [
        ("out/{{ v }}/a.txt", True),
        ("{{ v }}/a.txt", True),
        ("out/{{ v }}{{ v }}/a.txt", True),
        ("out/a{{ v }}/{{ v }}b.txt", False),
        ("out/{{ v | trusted }}/a.txt", False),
    ],
)
async def test_an_empty_value_cannot_be_a_whole_part_of_a_path(project, path, is_refused):
    step = f"{{action: file.write, params: {{filename: '{path}', text: x}}}}"
    result = await project.run(f"vars: {{v: ''}}\nsteps: [{step}]")
    assert "an empty value" in result.error if is_refused else result.error is None
