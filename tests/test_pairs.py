"""Each two features together, against a model of what the manual promises.

A case tells one story: a run fails in the middle and is resumed, is perhaps updated or redone, and
is followed by a second run. The model says which paid calls each try makes, and when.
"""

import asyncio
import csv
import json
import weakref
from itertools import combinations, cycle, product
from pathlib import Path

import pytest

import loopkit
from loopkit._runtime.request import Request
from loopkit._store.redo import Redo
from loopkit._work.options import Options

FEATURES = {
    "cache": ["cache"],
    "creates": ["creates"],
    "batch": ["batch"],
    "limit": ["limit"],
    "--limit": ["--limit"],
    "--update": ["--update"],
    "--redo": ["--redo", "--item", "--failed"],
    "suspending": ["suspend_when", "suspend"],
    "secrets": ["secret", "new_secret"],
}
SHAPES = ["action", "inline", "child"]
# A batch is regrouped by other rules in each shape, so these run in all.
DELICATE = [("batch", "--limit"), ("batch", "--limit", "--redo"), ("creates", "batch", "--update")]

SECRET = "s3cr3t-t0ken"
BAD = "c"
BATCH = 2


class Service:
    """Each answer has the number of its call, so a stale one differs from a new one."""

    def __init__(self, features):
        self.features, self.calls, self.count, self.is_broken = features, [], 0, True
        self.live = None
        own = weakref.ref(self)  # What an action closes over would count as its code.

        @loopkit.action("pay")
        async def pay(ctx, items, edition, token, target=None, checks: bool = False):
            ctx.print(f"paying with {token}")
            return own().pay(items, edition, token, target, checks)

        @loopkit.action("check")
        async def check(items, edition, token):
            own().check(items, token)

        self.actions = [pay, check]

    def pay(self, items, edition, token, target, checks):
        self.count += 1
        seconds = round(asyncio.get_running_loop().time())
        self.calls.append(("".join(items), edition, token, seconds))
        if checks:
            self.check(items, token)
        if "suspend" in self.features:
            self.live.suspend()
        Path("spent").touch()
        answers = [f"{it}{self.count} {token * ('secret' in self.features)}" for it in items]
        if target:
            Path(target).write_text("\n".join(it.split()[0] for it in answers))
        return answers if "batch" in self.features else answers[0]

    def check(self, items, token):
        if self.is_broken and BAD in items:
            raise RuntimeError(f"refused, even with {token}")


class Model:
    def __init__(self, features, shape):
        self.features, self.has_steps = features, shape != "action"
        self.count, self.is_broken, self.edition, self.token = 0, True, 1, SECRET
        self.cache, self.files, self.answers, self.seconds = {}, {}, {}, 0
        self.todo = []  # Batches, each with why it is to run, or "paid" if it is half done.

    def add(self, items, why):
        size = BATCH if "batch" in self.features else 1
        groups = ["".join(items[at : at + size]) for at in range(0, len(items), size)]
        self.todo = sorted((dict(self.todo) | dict.fromkeys(groups, why)).items())

    def one_try(self, limit):
        """Return the calls of one run or resume, and whether it fails."""
        has, calls, room = self.features.__contains__, [], limit or 99
        while self.todo:
            group, why = self.todo[0]
            is_suspended = calls and (has("suspend") or has("suspend_when"))
            if is_suspended or room <= 0:
                break
            if len(group) > room and (
                why == "new" or not self.has_steps
            ):  # It has no work to lose.
                self.todo[:1] = (group[:room], why), (group[room:], why)
                continue
            room -= len(group)
            call, fails = (group, self.edition, self.token), self.is_broken and BAD in group
            if why == "paid":
                number = self.answers[group[0]]
            elif not (number := self.reusable(call, why)):
                number = self.count = self.count + 1
                calls.append((*call, self.seconds))
                self.seconds += len(group) * has("limit")
                if fails and not self.has_steps:
                    return calls, True
                self.cache[call] = self.files[group] = number
            self.answers |= dict.fromkeys(group, number)
            if self.has_steps:
                self.todo[0] = group, "paid"
                if calls and has("suspend"):
                    break
            if fails:
                return calls, True
            del self.todo[0]
        return calls, False

    def reusable(self, call, why):
        cached, file = self.cache.get(call), self.files.get(call[0])
        if why == "redo":
            return None
        if "cache" in self.features:
            return cached if cached == file or "creates" not in self.features else None
        return file if "creates" in self.features and why == "new" else None


def pipelines(features, shape):
    def keys(**by_feature):
        return {k: v for name, it in by_feature.items() if name in features for k, v in it.items()}

    items = "(item if item is not string else [item])"
    shared = {"items__ref": items, "edition__ref": "edition", "token__ref": "token"}
    params = shared | {"checks": shape == "action"}
    pay = {"name": "pay", "action": "pay"} | keys(
        cache={"cache": True},
        creates={"creates": "out/{{ item | join }}"},
        limit={"limit": "api", "cost": "item | length"},
    )
    pay["params"] = params | keys(creates={"target__ref": "target"})
    body = {"steps": [pay, {"action": "check", "params": shared}], "output": "{{ steps.pay.data }}"}
    token = {"secret": "secret" in features or "new_secret" in features, "required": True}
    variables = {"token": token, "edition": 1}
    handed = {f"{it}__ref": it for it in ("item", *variables)}
    child = {"action": "pipeline.run", "params": {"pipeline": "child", "set": handed}}
    loop = {"name": "all", "loop__ref": "letters | list", "pause": 0} | keys(
        batch={"batch": BATCH}, suspend_when={"suspend_when": "'spent' | exists"}
    )
    loop |= {"action": pay, "inline": body, "child": child}[shape]
    return {
        "p.yaml": {"vars": variables | {"letters": "abcd"}, "steps": [loop]},
        "child.yaml": {"vars": variables | {"item": {"required": True}}} | body,
    }


class Story:
    def __init__(self, project, features, shape):
        self.project, self.features, self.run_id = project, features, None
        self.runtime = None
        self.service, self.model = Service(features), Model(features, shape)
        project.plugins += self.service.actions
        project.write("loopkit.toml", '[limits.api]\ncost = "60/m"')
        for name, pipeline in pipelines(features, shape).items():
            project.write(name, json.dumps(pipeline))

    async def one_try(self, source=None, values=(), **options):
        """Do what `loopkit run` or `resume` does, which alone have --limit, --redo and -o."""
        service, model, root = self.service, self.model, self.project.path
        if "new_secret" in self.features and not model.is_broken:
            model.token = f"{SECRET}-{model.count}"
        limit = (2 if model.is_broken else 1) if "--limit" in self.features else None
        request = Request(
            source and root,
            source and root / source,
            run_id=self.run_id,
            vars=dict(values, token=model.token),
            export=root / "table.csv",
            options=Options(limit=limit, **options),
        )
        Path("spent").unlink(missing_ok=True)
        service.calls, service.live = [], self.runtime._host.start(request)
        result = await service.live.result()
        calls, fails = model.one_try(limit)
        assert service.calls == calls, result.error
        assert (result.status == "failure") == fails, result.error
        if model.todo and not fails:
            assert result.status == "suspended"
        return result.status

    async def until_it_ends(self, **first):
        status = await self.one_try(**first)
        while status == "suspended":
            is_over = not self.model.todo  # A suspension may have come during the last call.
            status = await self.one_try()
            assert status == "success" or not is_over
        if status == "success":
            self.check_table()
        return status

    def check_table(self):
        rows = [*csv.DictReader(Path("table.csv").read_text().splitlines())]
        answers = [f"{item}{number}" for item, number in sorted(self.model.answers.items())]
        assert [(it["item"], it["status"]) for it in rows] == [(it[0], "success") for it in answers]
        if "creates" in self.features:
            files = dict.fromkeys(Path(it["path"]) for it in rows)
            assert [word for it in files for word in it.read_text().split()] == answers
            assert sorted(Path("out").iterdir()) == [*files]
        else:
            mask = "***" * ("secret" in self.features)
            assert [it["output"] for it in rows] == [f"{it} {mask}" for it in answers]

    def lose_a_file(self):
        name = min(self.model.files)
        Path("out", name).unlink()
        del self.model.files[name]
        self.model.add(name, "new")

    async def tell(self):
        model, has, letters = self.model, self.features.__contains__, "abcd"
        self.run_id = "first"
        model.add(letters, "new")
        assert await self.until_it_ends(source="p.yaml") == "failure"
        model.is_broken = self.service.is_broken = False
        if has("--failed"):
            model.add(model.todo[0][0], "redo")
        await self.until_it_ends(redo=Redo("pay", failed=True) if has("--failed") else None)
        if has("--update"):
            model.add("ef", "new")
            if has("creates"):
                self.lose_a_file()
            await self.until_it_ends(updates=True, values={"letters": (letters := "abcdef")})
            model.edition = 2
            model.add(letters, "stale")
            await self.until_it_ends(updates=True, values={"edition": 2})
        if has("--redo") or has("--item"):
            keys = ("c", "d") * has("--item")
            model.add(keys or letters, "redo")
            await self.until_it_ends(redo=Redo("pay", keys=keys))
        if has("cache") or has("creates"):
            self.run_id, values = "second", {"letters": letters, "edition": model.edition}
            model.add(letters, "new")
            if has("creates"):
                self.lose_a_file()
            await self.until_it_ends(source="p.yaml", values=values)


def cases():
    """The pairs take the shapes and a feature's forms in turn, as all would take too long."""
    forms = map(cycle, FEATURES.values())
    pairs = (tuple(map(next, pair)) for pair in combinations(forms, 2))
    turns = zip(pairs, cycle(SHAPES))
    for features, shape in dict.fromkeys([*turns, *product(DELICATE, SHAPES)]):
        yield pytest.param(set(features), shape, id=" ".join([*features, shape]))


@pytest.mark.parametrize(("features", "shape"), [*cases()])
async def test_features_together_pay_what_the_manual_says(project, clock, features, shape):
    story = Story(project, features, shape)
    async with project.runtime() as story.runtime:
        await story.tell()
    files = [it for it in project.path.rglob("*") if it.is_file()]
    has_leaked = any(SECRET.encode() in it.read_bytes() for it in files)
    is_shown = SECRET in f"{project.printed}{project.events}"
    assert has_leaked == is_shown == (not features & {*FEATURES["secrets"]})
