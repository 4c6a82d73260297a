"""Random pipelines end as a new run does after an update, a redo or a limit, and pay no more.

The settings of `test_random_runs.py` hold here too.
"""

from collections import Counter

import pytest
from resume.random_pipelines import ALWAYS
from resume.test_random_runs import SEEDS, WITHOUT, Trial, differences, in_flight, keys_by_path

# An update asks each source anew, so these would have nothing left.
TAKING = ["exists", "folder", "claim"]


class Again(Trial):
    without = (*WITHOUT, *TAKING)

    def finish(self, commits, **options):
        """Run with some options, perhaps killed on the way. Return the ending and all the work."""
        done, self.may_repeat = [], set()
        for stop in [*self.pick_stops(commits) * (self.dice.random() < 0.6), None]:
            ending, works = self.run("stopped", stop, **options)
            self.story.append(f"Run {options}, to stop {stop or 'never'}: {ending}")
            self.story += [f"    {work}" for work in works]
            done += works
            if ending["status"] != "killed":
                return ending, done
            parallel = {loop.label for loop in self.example.loops if "parallel" in loop.step}
            self.may_repeat |= in_flight(works, parallel)
            if stop[0] == "after" or stop[1] > 1:  # One commit has all that was asked for.
                options = {}
        raise AssertionError

    def compare(self, ending, expected):
        for part in ("status", "output", "steps", "records"):
            yield from differences(part, ending.get(part), expected.get(part))

    def needless(self, done, first, is_wanted):
        """Yield the work that was paid for again. A retried body or a failure may start anew."""
        failed = {work.unit for work in first if work.fails == ALWAYS}
        redone = {work.unit for work in done if is_wanted(work)}
        for work in done:
            cleans_up = "/h" in f"/{work.path}"  # It may follow a step with `rerun`.
            is_free = (
                cleans_up or "~" in work.path or work.unit in failed | redone | self.may_repeat
            )
            if not is_free and "!" not in work.path:
                yield f"work was paid for again: {work.deed}"


class Update(Again):
    def check(self):
        first_ending, first = self.run("stopped")
        if first_ending["status"] == "refused":
            return
        steps = [it for it in self.example.steps if it.get("action") in ("work", "vars.set")]
        for step in self.dice.sample(steps, min(len(steps), self.dice.randint(0, 2))):
            for name, value in step["params"].items():
                if name == "saw" or name.startswith(("mark", "total")):
                    step["params"][name] = value.replace(
                        " }}", " + 7 }}" if name[0] == "t" else " }}+"
                    )
                    self.story.append(f"Edit: {step}")
        self.texts = self.editor.texts()
        fresh, expected = self.run("edited")
        ending, done = self.finish(fresh.get("commits", 1), updates=True)
        yield from self.compare(ending, fresh)
        new = {work.deed for work in expected} - {work.deed for work in first}
        yield from (f"work is missing: {deed}" for deed in new - {work.deed for work in done})
        yield from self.needless(done, first, lambda work: work.deed in new)
        old_keys = keys_by_path(first)
        for work in done:
            had_succeeded = (
                work.fails != ALWAYS and "~" not in work.path and "twin" not in work.path
            )
            if work.deed in new and had_succeeded and work.key in old_keys[work.path]:
                yield f"changed work has its old idempotency key: {work.deed}"
        again, works = self.run("stopped", updates=True)
        yield from self.compare(again, fresh)
        self.may_repeat = set()
        yield from (f"a second time, {it}" for it in self.needless(works, first, lambda _: False))


class Redo(Again):
    def check(self):
        unbroken, first = self.run("stopped")
        labels = {work.path.rpartition("/")[2] for work in first if "~" not in work.path}
        names = [it["name"] for it in self.example.steps if it.get("name", "")[5:] in labels]
        if not names:
            return
        name = self.dice.choice(names)
        ending, done = self.finish(unbroken["commits"], redo=name)
        yield from self.compare(ending, unbroken)
        is_wanted = lambda work: work.path.rpartition("/")[2] == name[5:]  # noqa: E731
        old_keys, new_keys = keys_by_path(filter(is_wanted, first)), keys_by_path(done)
        for path, keys in old_keys.items():
            if not new_keys[path] or new_keys[path] & keys:
                yield f"{path} was not redone with a new key"


class Limit(Again):
    def check(self):
        unbroken, expected = self.run("unedited")
        done, ending, limit = [], {"status": "suspended"}, 0
        while ending["status"] == "suspended":
            ending, works = self.run("stopped", limit=(limit := limit + 1))
            self.story.append(f"Run, with the limit {limit}: {ending}")
            done += works
        if self.example.failures:  # Where a failure and a limit both stop it, the failure counts.
            ending, works = self.run("stopped")
        yield from self.compare(ending, unbroken)
        self.may_repeat = set()
        counts = Counter(work.deed for work in done) - Counter(work.deed for work in expected)
        yield from self.needless(
            [it for it in done if it.deed in counts], expected, lambda _: False
        )


@pytest.mark.parametrize("kind", [Update, Redo, Limit])
def test_a_run_ends_as_a_new_one_does(tmp_path, runner, kind):
    seeds = range(SEEDS[0], SEEDS[-1] + 1)
    trials = [kind(seed, tmp_path / str(seed), runner) for seed in seeds]
    if failed := [trial for trial in trials if trial.faults]:
        shortest = min((trial.report() for trial in failed), key=len)
        others = "\n".join(f"Seed {trial.seed}: {trial.faults[0][:200]}" for trial in failed)
        pytest.fail(f"{shortest}\n\n{len(failed)} of {len(trials)} failed:\n{others}", False)
