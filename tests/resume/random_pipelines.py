"""Random pipelines, whose results depend on neither timing nor the order of their input's rows.

Each `work` step logs a path such as `l1=a/g2!/v3=0/w4`, with a part for each thing around it:
`l1=a` is the item `a` of the loop `l1`, and `v3=0` is one of the steps of a level. A part that
ends in `!` has retries, and one that ends in `~` is run again by a resume, as documented.
"""

import itertools
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field, replace

ITEMS = ["a", "b", "c"]
ALWAYS = 9  # More failures than any step has attempts.


@dataclass(frozen=True)
class Place:
    """Where in a pipeline a step is made."""

    file: str = "main"
    path: str = ""
    item: str = "'b'"  # An expression for the closest loop's item.
    depth: int = 0
    once_in_run: bool = True
    once_in_file: bool = True
    may_share: bool = True  # Whether it may write to shared variables
    may_copy: bool = True  # and to copied ones.

    def inside(self, part, **changes):
        return replace(self, path=f"{self.path}{part}/", depth=self.depth + 1, **changes)

    def repeated(self, **changes):
        return replace(self, once_in_run=False, once_in_file=False, **changes)


@dataclass
class Loop:
    """What the edits need to know of a loop."""

    label: str
    step: dict
    keys: list = field(default_factory=list)
    may_be_parallel: bool = True


def insert(steps, index, step):
    """Put a step into a list. Where that has levels, it goes before them all."""
    if "level" in steps[0]:
        step["level"] = min(other["level"] for other in steps) - 1
    steps.insert(index, step)


class Example:
    """A project: `files` are its pipelines, and `columns` and `rows` are its rows.csv."""

    def __init__(self, dice, without):
        self.dice, self.without = dice, without
        self.numbers = itertools.count(1)
        self.files, self.steps, self.loops, self.inboxes = {}, [], [], []
        self.open_lists = []  # The lists in which an added step runs once, whenever it is added.
        self.results = {}  # The name of each step whose result an output shows, by label.
        self.failures = 0
        self.columns = ["id", "kind", "unused"]
        ids = ITEMS + ["twin", "twin"] * self.has("twins", 0.2)
        self.rows = [{"id": id, "kind": "xy"[id == "b"], "unused": id.upper()} for id in ids]
        self.is_reordered = False
        self.pipeline(Place(), 3)

    def has(self, feature, chance):
        return self.dice.random() < chance and feature not in self.without

    def pick(self, **weights):
        names = [name for name in weights if name not in self.without]
        return self.dice.choices(names, [weights[name] for name in names])[0]

    def label(self, letter):
        return f"{letter}{next(self.numbers)}"

    def step(self, label=None, **keys):
        """Return a step. Most with a label get a name, and their result goes into an output."""
        if label and not self.has("unnamed", 0.2):
            keys = {"name": f"step_{label}", **keys}
            self.results[label] = keys["name"]
        self.steps.append(keys)
        return keys

    def gather(self, place, make):
        """Return the steps that `make` gives, and an output that shows what they did."""
        outer, self.results = self.results, {}
        steps = make()
        output = {
            label: f"{{{{ [steps.{name}.status, steps.{name}.data | brief] }}}}"
            for label, name in self.results.items()
        }
        self.results = outer
        return steps, output | {"mark": f"{{{{ mark_{place.file} }}}}"}

    def pipeline(self, place, size, first=None):
        name = place.file
        file = self.files[name] = {"vars": {f"mark_{name}": "-"}}
        file["vars"][f"total_{name}"] = {"default": 0, "shared": True}
        file["vars"][f"seen_{name}"] = {"default": [], "shared": True}
        steps, output = self.gather(place, lambda: self.body(place, size, is_top=True))
        file["steps"] = steps
        if first:
            insert(steps, 0, first)
        file["output"] = output | {"shared": f"{{{{ [total_{name}, seen_{name} | sort] }}}}"}
        if name == "main":
            self.open_lists.append(steps)

    def body(self, place, size=1, is_top=False):
        size += self.dice.randint(0, 1)
        if size > 1 and self.has("levels", 0.15):
            return self.levels(place, size)
        failures = self.failures
        steps = [step for _ in range(size) for step in self.block(place, is_top)]
        if place.path.endswith("!/"):
            spot = self.dice.choice([0, len(steps), len(steps)])
            steps.insert(spot, self.work(place, fails=1))
            if place.may_share and self.has("shared", 0.5):
                steps[:0] = self.shared(place)
        if self.has("handlers", 0.5 if self.failures > failures else 0.1):
            run_on = self.dice.choice(["failure", "always"])
            steps.append(self.again(place, "~" * (self.failures > failures), run_on=run_on))
        return steps

    def levels(self, place, size):
        steps, labels = [], [self.label("v"), self.label("v")]
        for number in range(size):
            level = number // 2
            inner = place.inside(f"{labels[level]}={number}", may_copy=False)
            block = self.block(replace(inner, depth=place.depth))
            steps.append(block[0] if len(block) == 1 else self.step(steps=block))
            steps[-1]["level"] = level + 10
        return steps

    def block(self, place, is_top=False):
        """Return a step, or a few that belong together."""
        nests = max(0, 3 - place.depth) ** 2 / 4
        kind = self.pick(
            plain=2,
            flaky=0.5,
            failing=0.4 if place.once_in_run else 1,
            rerun=0.4,
            shared=2 * place.may_share,
            copied=0.7 * place.may_copy,
            group=0.8 * nests,
            child=0.4 * nests,
            loop=1.6 * nests,
            named_loop=0.4 * nests * is_top,
        )
        steps = getattr(self, kind)(place)
        if kind in ("plain", "group", "child", "shared") and self.has("conditions", 0.2):
            steps[-1]["condition"] = f"{place.item} != '{self.dice.choice(ITEMS)}'"
        return steps

    def work(self, place, **params):
        label = self.label("w")
        params = {"path": place.path + label, "saw": f"{{{{ mark_{place.file} }}}}", **params}
        return self.step(label, action="work", params=params)

    def plain(self, place):
        return [self.work(place)]

    def flaky(self, place):
        step = self.work(place, fails=self.dice.randint(1, 2))
        step.update(retries=2, retry_delay=0)
        return [step]

    def failing(self, place):
        step = self.work(place, fails=f"{{{{ {ALWAYS} if {place.item} == 'b' else 0 }}}}")
        if self.has("ignore", 0.8 if place.once_in_run else 0.2):
            step["on_error"] = "ignore"
        else:
            self.failures += 1
        return [step]

    def rerun(self, place):
        return [self.again(place, "~", rerun=True)]

    def again(self, place, suffix, **keys):
        """Return a step that a resume may run again, and that therefore sets no variable."""
        inner = place.inside(self.label("h") + suffix, may_share=False, may_copy=False).repeated()
        kind = self.pick(plain=3, group=1, loop=place.depth < 2)
        steps = getattr(self, kind)(inner)
        step = steps[0] if len(steps) == 1 else self.step(steps=steps)
        step.update(keys)
        return step

    def shared(self, place):
        total, seen = f"total_{place.file}", f"seen_{place.file}"
        sums = {total: f"{{{{ {total} + {next(self.numbers)} }}}}"}
        appends = {seen: f"{{{{ {seen} + [{place.item}] }}}}"}
        return [self.step(action="vars.set", params=self.dice.choice([sums, sums, appends]))]

    def copied(self, place):
        mark = f"mark_{place.file}"
        params = {mark: f"{{{{ {mark} ~ {place.item} ~ {next(self.numbers)} }}}}"}
        return [self.step(action="vars.set", params=params), self.work(place)]

    def enter(self, place, part, step):
        """Return the place of a step's body, and perhaps give the step retries."""
        if not self.has("retries", 0.2):
            return place.inside(part)
        step.update(retries=1, retry_delay=0)
        may_share = place.may_share and "retried_shared" not in self.without
        return place.inside(f"{part}!", may_share=may_share).repeated()

    def group(self, place):
        label, failures = self.label("g"), self.failures
        step = self.step(label)
        inner = self.enter(place, label, step)
        step["steps"] = self.body(inner, 1 + (place.depth < 2))
        if self.failures > failures and self.has("ignore", 0.6):
            step["on_error"], self.failures = "ignore", failures
        elif inner.once_in_run and place.file == "main" and self.failures == failures:
            self.open_lists.append(step["steps"])
        return [step]

    def child(self, place):
        label = self.label("c")
        step = self.step(label, action="pipeline.run")
        step["params"] = self.child_params(self.enter(place, label, step))
        return [step]

    def child_params(self, place):
        """Make a child that writes a record, and return the params that run it."""
        name = self.label("child")
        path, item = f"path_{name}", f"item_{name}"
        # The path keeps its last part, since that says whether the child is retried.
        start = f"{{{{ {path} }}}}" + ("!/" if place.path.endswith("!/") else "/")
        inner = replace(place, file=name, path=start, item=item, once_in_file=True, may_copy=True)
        record = {"record": "part.txt", "text": f"{start}\n"}
        self.pipeline(inner, 1, first=self.step(action="file.write", params=record))
        values = {path: place.path.rstrip("!/"), item: f"{{{{ {place.item} }}}}"}
        return {"pipeline": name, "set": values}

    def loop(self, place):
        label, failures = self.label("l"), self.failures
        step = self.step(label, **{"as": label})
        source = self.pick(
            list=2,
            rows=4,
            range=1.5,
            todo=1.5 * (place.once_in_file and place.may_share),
            exists=1 * place.once_in_run,
            folder=1 * place.once_in_run,
        )
        item, before, take = getattr(self, f"{source}_source")(place, label, step)
        keys = [item, f"{item} == 'b'"] + [f"{label}.kind"] * (source == "rows")
        loop = Loop(label, step, keys, may_be_parallel="until" not in step)
        inner = self.enter(place, f"{label}={{{{ {item} }}}}", step)
        inner = inner.repeated(item=item, may_copy=True)
        has_child = source in ("rows", "range") and self.has("child", 0.35)
        if has_child:
            step["params"] |= self.child_params(inner)
        else:
            step["steps"], step["output"] = self.gather(inner, lambda: self.body(inner))
        if take:
            insert(step["steps"], 0, take(inner))
        can_merge = has_child and place.once_in_file and self.failures == failures
        self.add_keys(loop, item, failures, is_ordered=source != "rows")
        if not (can_merge and "name" in step):
            return [*before, step]
        merge = {"step": step["name"], "name": "part.txt", "record": f"{label}.txt"}
        return [*before, step, self.step(action="records.merge", params=merge)]

    def add_keys(self, loop, item, failures, is_ordered):
        step = loop.step
        if self.failures > failures:
            # Which items a loop has reached when it stops is certain only if their order is.
            on_error = self.pick(ignore=3, tolerate=2, finish=1, stop=is_ordered)
            step.update({"tolerate": 9} if on_error == "tolerate" else {"on_error": on_error})
            loop.may_be_parallel &= on_error != "stop"
            if on_error in ("ignore", "tolerate"):
                self.failures = failures
        if loop.may_be_parallel and self.has("parallel", 0.4):
            step["parallel"] = self.dice.randint(2, 3)
        if self.has("key", 0.4):
            step["key"] = self.pick_key(loop)
        if self.has("conditions", 0.15):
            step["where"] = f"{item} != '{self.dice.choice(ITEMS)}'"
        self.loops.append(loop)

    def pick_key(self, loop):
        return self.dice.choice(loop.keys[:1] if "shared_key" in self.without else loop.keys)

    # Each source returns an expression for the item, the steps that must come before the loop,
    # and a function that makes the step which takes the item out of the source.

    def list_source(self, place, label, step):
        step.update(loop=ITEMS[:2] + ["twin", "twin"] * self.has("twins", 0.2), pause=0)
        return label, [], None

    def rows_source(self, place, label, step):
        read = self.step(name=f"step_r{label}", action="csv.read", params={"filename": "rows.csv"})
        step.update(action="loop.rows", params={"rows__ref": f"steps.{read['name']}.data"})
        return f"{label}.id", [read], None

    def range_source(self, place, label, step):
        step.update(action="loop.range", params={"start": 0, "end": 3})
        if self.has("until", 0.7):
            step["until"] = f"{label} >= {self.dice.randint(1, 2)}"
        return f"'abcd'[{label}]", [], None

    def todo_source(self, place, label, step):
        todo = f"todo_{label}"
        self.files[place.file]["vars"][todo] = {"default": list(ITEMS), "shared": True}
        step.update(loop__ref=todo, condition=f"{todo} | length == 3", pause=0)
        params = {todo: f"{{{{ {todo} | reject('eq', {label}) | list }}}}"}
        return label, [], lambda _: self.step(action="vars.set", params=params)

    def exists_source(self, place, label, step):
        self.inboxes.append(label)
        files = [f"{label}/{item}" for item in ITEMS]
        existing = f"{files} | zip({files} | map('exists')) | selectattr(1) | map('first')"
        step.update(loop__ref=existing, pause=0)
        return f"({label} | stem)", [], lambda inner: self.delete(inner, f"{{{{ {label} }}}}")

    def folder_source(self, place, label, step):
        self.inboxes.append(label)
        step.update(action="loop.folder", params={"folder": label})
        return label, [], lambda inner: self.delete(inner, f"{label}/{{{{ {label} }}}}")

    def delete(self, place, file):
        params = {"path": f"{place.path}delete", "delete": file}
        return self.step(action="work", params=params)

    def named_loop(self, place):
        label, failures = self.label("n"), self.failures
        self.inboxes.append(label)
        step = {"description": "Rows", "as": f"row_{label}", "database": "db.sqlite"}
        step["query"] = f"select id from {label} where state = 'new' order by id"
        self.files[place.file].setdefault("loops", {})[label] = step
        self.files[place.file]["max_operations"] = None
        item = f"row_{label}.id"
        inner = self.enter(place, f"{label}={{{{ {item} }}}}", step)
        inner = inner.repeated(item=item, may_copy=True)
        body, _ = self.gather(inner, lambda: self.body(inner))
        # A step has only one loop, and levels would move the whole loop.
        if any({"as", "level"} & member.keys() for member in body):
            body = [self.step(steps=body)]
        if place.once_in_run and self.has("claim", 0.7):
            query = f"update {label} set state = 'claimed' where id = {{{{ {item} }}}}"
            params = {"database": "db.sqlite", "query": query}
            body.insert(0, self.step(action="sql.execute", params=params))
        for member in body:
            member["in_loop"] = label
        self.results[label] = label
        loop = Loop(label, step, [item, f"{item} == 'b'"], may_be_parallel=False)
        self.add_keys(loop, item, failures, is_ordered=True)
        return body

    def make_sources(self, folder):
        """Make the files and database rows that loops take away as they go."""
        folder.mkdir(parents=True)
        with closing(sqlite3.connect(folder / "db.sqlite")) as database, database:
            database.execute("pragma synchronous = off")
            for name in self.inboxes:
                (folder / name).mkdir()
                database.execute(f"create table {name} (id, state)")
                for item in ITEMS:
                    (folder / name / item).touch()
                    database.execute(f"insert into {name} values (?, 'new')", [item])
