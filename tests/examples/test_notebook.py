"""The notebook example's cells, in a real kernel: as they stand, edited and interrupted."""

import json
import re
from pathlib import Path

import pytest
from cli.test_blocking_map import kernel  # noqa: F401
from example_jobs import EXAMPLES
from waiting import until

NOTEBOOK = json.loads((EXAMPLES / "notebook/reviews.ipynb").read_text())
CODE = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]
CELLS = {cell["id"]: "".join(cell["source"]) for cell in CODE}
TEXTS = ["Good bread", "Great coffee", "Slow service"]
MOODS = ["happy", "unhappy", None, "happy", "happy"]


@pytest.fixture
def notebook(kernel, project):  # noqa: F811
    kernel.run(f"%reset -f\nimport os\nos.chdir({str(project.path)!r})")
    yield kernel
    # A test that has failed may have left its cell waiting.
    project.write("open", "")


def asked(notebook, *cells):
    printed = "\n".join(notebook.run(cell) for cell in cells)
    return sorted(re.findall(r"^Asking about (.*)", printed, re.M))


def column(notebook, name):
    return json.loads(notebook.run(f"print(reviews[{name!r}].to_json(orient='values'))"))


def test_the_notebook_has_no_outputs():
    assert all((cell["outputs"], cell["execution_count"]) == ([], None) for cell in CODE)


def test_each_text_is_asked_about_once(notebook):
    assert asked(notebook, *CELLS.values()) == TEXTS
    assert column(notebook, "score") == [None, 0, None, 1, 1]
    assert asked(notebook, CELLS["mood"]) == []
    assert asked(notebook, "%reset -f", *CELLS.values()) == []
    assert column(notebook, "mood") == MOODS

    grown = "reviews.loc[70] = {'shop': 'York', 'text': 'Cold tea'}; reviews = reviews[::-1].copy()"
    assert asked(notebook, grown, CELLS["mood"], CELLS["part"]) == ["Cold tea"]
    assert column(notebook, "mood") == ["unhappy", *reversed(MOODS)]
    assert column(notebook, "score") == [0, 1, 1, None, 0, None]


def test_only_an_edit_of_the_step_asks_again(notebook):
    asked(notebook, *CELLS.values())
    assert asked(notebook, CELLS["mood"].replace("unhappy", "sad")) == []
    assert column(notebook, "mood")[1] == "sad"
    assert asked(notebook, CELLS["ask"].replace("sum(", "1 + sum("), CELLS["mood"]) == TEXTS
    assert asked(notebook, CELLS["ask"].replace("great", "slow"), CELLS["mood"]) == TEXTS
    assert column(notebook, "mood") == ["happy", "happy", None, "happy", "unhappy"]


def test_an_interrupted_cell_asks_only_about_the_rest(notebook, project):
    held = """
        import time
        from pathlib import Path

        def hold():
            Path("held").touch()
            while not Path("open").exists():
                time.sleep(0.01)
    """
    ask = CELLS["ask"].replace("    return", "    if 'Slow' in text: hold()\n    return")
    asked(notebook, held, CELLS["data"], ask)
    cell = notebook.start(CELLS["mood"].replace("parallel=4", "parallel=1"))
    until(Path("held").exists)
    notebook.interrupt()
    cell.wait_until(lambda: "in flight" in cell.stderr)
    project.write("open", "")
    assert cell.finish().error[0] == "KeyboardInterrupt"
    assert asked(notebook, CELLS["mood"]) == ["Great coffee"]
    assert column(notebook, "mood") == MOODS
