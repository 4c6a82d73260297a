"""The example label-reviews, from a copy: what it pays, and what its workbook holds."""

import runpy
import threading
from pathlib import Path

import pytest
from example_jobs import EXAMPLES, follow_readme, killed, rows, shell
from python_calamine import CalamineWorkbook

RUN = "run label.yaml --each reviews.csv -j 4 -o out/labels.xlsx"


class Api(runpy.run_path(EXAMPLES / "label-reviews/chat_api.py")["Api"]):
    """It can bill a call and hold back the answer."""

    retry_after = 0.02

    def __init__(self):
        super().__init__(0)
        self.answers_left = float("inf")
        self.held = threading.Semaphore(0)
        self.released = threading.Event()

    def answer(self, *request):
        status, data = super().answer(*request)
        with self.lock:
            self.answers_left -= 1
            is_held = self.answers_left < 0 and status == 200
        if is_held:
            self.held.release()
            self.released.wait()
        return status, data


@pytest.fixture
def api(copy, monkeypatch):
    copy("label-reviews")
    with Api() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("API_KEY", "made-up-key")
        yield server
        server.released.set()
        server.shutdown()


def cells():
    book = CalamineWorkbook.from_path("out/labels.xlsx")
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python()


def check_each_review_is_labelled_and_paid_once(api):
    reviews = rows("reviews.csv")
    negative = {text for _, text in reviews if {"broke", "late", "leaks"} & set(text.split())}
    header, *labelled = cells()
    assert header == ["id", "text", "label", "status", "error"]
    assert labelled == [
        [number, text, "negative" if text in negative else "positive", "success", ""]
        for number, text in reviews
    ]
    paid = {text: times for (prompt, text), times in api.paid.items() if "JSON" in prompt}
    assert paid == {text: 2 if "!" in text else 1 for _, text in reviews}


def spent():
    return int(shell("loopkit show | grep spent").stdout.split()[1])


def test_each_command_prints_what_the_readme_shows(api):
    follow_readme()
    check_each_review_is_labelled_and_paid_once(api)
    assert api.requests > api.bill["answers"], "no call was throttled"


def test_a_killed_run_pays_for_no_answer_twice(api, project):
    # All four calls are held before the first 429, which would leave fewer in flight.
    api.answers_left = 10
    with killed(project.start(*RUN.split())):
        assert all(api.held.acquire(timeout=60) for _ in range(4))
    assert api.bill["answers"] == 14 and not Path("out/labels.xlsx").exists()
    api.released.set()

    shell("loopkit resume")
    check_each_review_is_labelled_and_paid_once(api)
    assert spent() == api.bill["tokens"]


def test_bad_answers_count_towards_the_budget_and_a_mended_prompt_gets_new_ones(api):
    stopped = shell(f"loopkit {RUN} --on-error finish --set prompt=Label --budget 150", code=3)
    dearest = 9
    assert 150 <= api.bill["tokens"] < 150 + 4 * dearest
    assert api.bill["bad"] == api.bill["answers"] and "--budget MORE" in stopped.stderr

    shell("loopkit resume --update --set 'prompt=Label in JSON' --budget 1000")
    assert {status for *_, status, _ in cells()[1:]} == {"success"}
