"""The example label-reviews, from a copy: what it pays, and what its workbook holds."""

import runpy
import threading
from pathlib import Path

import pytest
from example_jobs import EXAMPLES, follow_readme, killed, rows, shell
from python_calamine import CalamineWorkbook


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
    return CalamineWorkbook.from_path("out/labels.xlsx").get_sheet_by_index(0).to_python()


def check_each_review_is_labelled_and_paid_once(api):
    reviews = rows("reviews.csv")
    negative = {text for _, text in reviews if {"broke", "late", "leaks"} & set(text.split())}
    header, *labelled = cells()
    assert header == ["id", "text", "label", "status", "error"]
    assert labelled == [
        [number, text, "negative" if text in negative else "positive", "success", ""]
        for number, text in reviews
    ]
    paid = {text: times for (_, text), times in api.paid.items()}
    assert paid == {text: 2 if "!" in text else 1 for _, text in reviews}


def test_each_command_prints_what_the_readme_shows(api):
    follow_readme()
    check_each_review_is_labelled_and_paid_once(api)
    assert api.requests > api.bill["answers"], "no call was throttled"


def test_a_killed_run_pays_for_no_answer_twice(api, project):
    # All four calls are held before the first 429, which would leave fewer in flight.
    api.answers_left = 10
    with killed(project.start("run", "main.yaml", "--set", "budget=2000")):
        assert all(api.held.acquire(timeout=60) for _ in range(4))
    assert api.bill["answers"] == 14 and not Path("out/labels.xlsx").exists()
    api.released.set()

    said = shell("loopkit resume").stdout
    assert said == f"Labelled 40 reviews for {api.bill['tokens']} tokens\n"
    check_each_review_is_labelled_and_paid_once(api)


def test_bad_answers_count_towards_the_budget(api):
    shell("loopkit run main.yaml --set prompt=Label --set budget=50", code=3)
    dearest = 9
    assert 50 <= api.bill["tokens"] < 50 + 4 * dearest
    assert api.bill["bad"] == api.bill["answers"]


def test_a_review_with_three_bad_answers_fails_and_can_be_asked_again(api, project):
    project.write("reviews.csv", "id,text\n001,Fine\n")
    shell("loopkit run main.yaml --set prompt=Label", code=1)
    assert cells()[1:] == [["001", "Fine", "", "failure", "none of three answers had a label"]]
    assert api.bill["answers"] == 3
    shell("loopkit resume --redo label --failed", code=1)
    assert api.bill["answers"] == 6
