"""Random pipelines, stopped at random commits and edited, end as an unbroken run or are refused.

LOOPKIT_TEST_SEEDS=17 runs one example, and LOOPKIT_TEST_SEEDS=0-999 many. To narrow a fault
down, LOOPKIT_TEST_WITHOUT=rename,levels leaves out those kinds of step and of edit.
"""

import json
import os
import random
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest
from resume.random_edits import Editor
from resume.random_pipelines import ALWAYS, Example

SEEDS = [int(seed) for seed in os.environ.get("LOOPKIT_TEST_SEEDS", "0-14").split("-")]
WITHOUT = os.environ.get("LOOPKIT_TEST_WITHOUT", "").split(",")


class Work(NamedTuple):
    """One call of the action `work`."""

    path: str
    saw: str
    attempt: int
    fails: int
    key: str
    task: int

    @property
    def unit(self):
        """What a resume may repeat as a whole: the outermost retried body, or else the step."""
        return self.path.partition("!")[0]

    @property
    def deed(self):
        """What was done. The attempt is left out, since a resume counts retries afresh."""
        return self.path, self.saw, "failed" if self.attempt <= self.fails else "succeeded"

    def waited_for(self, earlier, parallel):
        """Whether this could start only once the `earlier` call's unit had ended."""
        if self.unit == earlier.unit:
            return False
        for ours, theirs in zip(self.unit.split("/"), earlier.unit.split("/"), strict=False):
            (label, _, item), (other, _, other_item) = ours.partition("="), theirs.partition("=")
            if label != other:
                break
            if (item != other_item or item == "twin") and (label in parallel or label[0] == "v"):
                return self.task == earlier.task
        return True


def in_flight(works, parallel):
    """Return the units that may have been under way when these calls were cut off."""
    return {
        work.unit
        for index, work in enumerate(works)
        if not any(later.waited_for(work, parallel) for later in works[index + 1 :])
    }


def work_faults(done, expected, may_repeat):
    failed = {work.unit for work in expected if work.fails == ALWAYS}
    free = {work.path for work in expected if "~" in work.path or work.unit in may_repeat | failed}
    ours, theirs = (Counter(work.deed for work in works) for works in (done, expected))
    for deed in theirs - ours:
        yield f"work is missing: {deed}"
    for deed in ours - theirs:
        if deed not in theirs:
            yield f"work is not in the unbroken run: {deed}"
        elif deed[0] not in free:
            yield f"work was repeated, though it was not in flight: {deed}"
    keys, expected_keys = keys_by_path(done), keys_by_path(expected)
    for path in sorted(keys.keys() & expected_keys.keys()):
        if len(keys[path]) != len(expected_keys[path]) and "~" not in path:
            yield f"work has other idempotency keys: {path} has {sorted(keys[path])}"
    for key, count in Counter(key for found in keys.values() for key in found).items():
        if count > 1:
            yield f"work shares a key: {[path for path in keys if key in keys[path]]}"


def keys_by_path(works):
    keys = defaultdict(set)
    for work in works:
        keys[work.path].add(work.key)
    return keys


def differences(path, ours, theirs):
    """Yield each innermost place where two values differ."""
    if ours == theirs:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from differences(f"{path}.{key}", ours.get(key), theirs.get(key))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(f"{path}[{index}]", *pair)
    else:
        yield f"{path} is {ours}, but unbroken it is {theirs}"


def unordered(value):
    if isinstance(value, dict):
        return {key: unordered(entry) for key, entry in value.items()}
    return sorted(map(unordered, value), key=str) if isinstance(value, list) else value


class Trial:
    """One seed's example, and the story of its runs."""

    without = tuple(WITHOUT)
    stops = ("before", "after")

    def __init__(self, seed, folder, runner):
        self.seed, self.folder, self.runner = seed, folder, runner
        self.dice = random.Random(seed)
        self.example = Example(self.dice, self.without)
        self.editor = Editor(self.example)
        self.texts = self.editor.texts()
        self.story = [f"--- {name}\n{text}" for name, text in self.texts.items()]
        self.refusal = None
        self.faults = list(self.check())

    def run(self, name, stop=None, **options):
        """Start or resume the run in the folder `name`. Return how it ended, and its new work."""
        if not (folder := self.folder / name).exists():
            self.example.make_sources(folder)
        for file, text in {**self.texts, "work.log": ""}.items():
            (folder / file).write_text(text)
        print(json.dumps([str(folder), stop, options]), file=self.runner.stdin, flush=True)
        ending = json.loads(self.runner.stdout.readline())
        lines = (folder / "work.log").read_text().splitlines()
        return ending, [Work(*json.loads(line)) for line in lines]

    def pick_stops(self, commits):
        # Threads make the number of commits vary a little. With `randint`, that would also change
        # all later throws of the dice.
        shares = sorted(self.dice.random() for _ in range(self.dice.randint(1, 3)))
        points = [1 + int(share * commits) for share in shares]
        return [
            [self.dice.choice(self.stops), point - last + (last > 0)]
            for last, point in zip([0, *points], points, strict=False)
        ]

    def edit(self):
        edits = [
            self.editor.edit() for _ in range(self.dice.randint(0, 3) * ("edits" not in WITHOUT))
        ]
        self.story += [f"Edit: {edit}" for edit in edits if edit]
        self.texts = self.editor.texts()

    def check(self):
        """Yield each way in which the stopped run falls short of the unbroken one."""
        first_texts, done, may_repeat = self.texts, [], set()
        unbroken, expected = self.run("unedited")
        if unbroken["status"] not in ("success", "refused") and not self.example.failures:
            yield f"the unbroken run failed for no planned cause: {unbroken['error']}"
        for stop in [*self.pick_stops(unbroken.get("commits", 1)), None]:
            ending, works = self.run("stopped", stop)
            self.story.append(f"Run, to stop {stop or 'never'}: {ending['status']}")
            self.story += [f"    {w.path} attempt {w.attempt}, key {w.key}" for w in works]
            if ending["status"] == "refused":
                self.refusal = ending["error"]
                yield from (f"work ran before a refusal: {work.path}" for work in works)
                return
            if ending["status"] == "crashed":
                yield f"the run crashed or hung, with {ending['error']}"
                return
            done += works
            if ending["status"] == "killed":
                parallel = {loop.label for loop in self.example.loops if "parallel" in loop.step}
                may_repeat |= in_flight(works, parallel)
            if stop and stop[0] not in Trial.stops:  # It counts its retries afresh.
                may_repeat |= {work.unit for work in works if work.fails}
            # A run that has succeeded takes no notice of edits.
            if stop and ending.get("stored", ending["status"]) != "success":
                self.edit()
        if self.texts != first_texts:
            unbroken, expected = self.run("edited")
        if ending["status"] != unbroken["status"]:
            self.story.append(f"Errors: {ending['error']}; unbroken: {unbroken['error']}")
        for part in ("status", "output", "steps", "records"):
            pair = ending[part], unbroken.get(part)
            yield from differences(
                part, *map(unordered, pair) if self.example.is_reordered else pair
            )
        yield from work_faults(done, expected, may_repeat)

    def report(self):
        return "\n".join([f"Seed {self.seed}, in {self.folder}", *self.story, "", *self.faults])


class HaltedTrial(Trial):
    stops = ("suspend", "suspend_when", "drain", "drain and die")


@pytest.mark.parametrize("kind", [Trial, HaltedTrial])
def test_a_stopped_and_edited_run_ends_as_an_unbroken_one_or_is_refused(tmp_path, runner, kind):
    seeds = range(SEEDS[0], SEEDS[-1] + 1)
    trials = [kind(seed, tmp_path / str(seed), runner) for seed in seeds]
    refusals = [f"Seed {trial.seed}: {trial.refusal}" for trial in trials if trial.refusal]
    print(f"{len(refusals)} of {len(trials)} were refused.", *refusals, sep="\n")
    if failed := [trial for trial in trials if trial.faults]:
        shortest = min((trial.report() for trial in failed), key=len)
        others = "\n".join(f"Seed {trial.seed}: {trial.faults[0][:200]}" for trial in failed)
        pytest.fail(f"{shortest}\n\n{len(failed)} of {len(trials)} failed:\n{others}", False)
    assert len(refusals) <= max(1, len(trials) / 4)
