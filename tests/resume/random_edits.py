"""Edits to an example's pipelines and input, none of which changes what it does."""

import re

import yaml
from resume.random_pipelines import insert


class Editor:
    """Each edit returns what it did, or nothing if the example has no place for it."""

    def __init__(self, example):
        self.example, self.dice = example, example.dice
        self.renamed = set()

    def edit(self):
        reads_rows = any(step.get("action") == "csv.read" for step in self.example.steps)
        kind = self.example.pick(
            setting=3,
            edit_parallel=1,
            edit_key=2,
            rename=1,
            name=1,
            add_step=1.5,
            columns=2 if reads_rows else 0.1,
            reorder=2 if reads_rows else 0.1,
        )
        return getattr(self, kind)()

    def texts(self):
        """Return the text of each file, as it now stands."""
        example, texts = self.example, {}
        for name, file in example.files.items():
            text = yaml.safe_dump(file, sort_keys=False, default_flow_style=None, width=200)
            texts[f"{name}.yaml"] = re.sub(r"step_\w+", self.new_name, text)
        cells = ([row.get(column, "new") for column in example.columns] for row in example.rows)
        texts["rows.csv"] = "".join(",".join(row) + "\n" for row in [example.columns, *cells])
        return texts

    def new_name(self, match):
        return match[0] + "_renamed" * (match[0] in self.renamed)

    def setting(self):
        example = self.example
        key, value, places = self.dice.choice(
            [
                ("timeout", 600, example.steps),
                ("timeout", 600, [loop.step for loop in example.loops]),
                ("notes", "Edited", example.steps),
                ("description", "Edited", list(example.files.values())),
            ]
        )
        return places and toggle(self.dice.choice(places), key, value)

    def edit_parallel(self):
        loops = [loop for loop in self.example.loops if loop.may_be_parallel]
        return loops and toggle(self.dice.choice(loops).step, "parallel", 2)

    def edit_key(self):
        if not self.example.loops:
            return None
        loop = self.dice.choice(self.example.loops)
        return toggle(loop.step, "key", self.example.pick_key(loop))

    def rename(self):
        names = [step["name"] for step in self.example.steps if "name" in step]
        if not names:
            return None
        self.renamed ^= {name := self.dice.choice(names)}
        return f"rename {name}"

    def name(self):
        steps = [step for step in self.example.steps if "name" not in step]
        return steps and toggle(self.dice.choice(steps), "name", self.example.label("step_named"))

    def add_step(self):
        steps = self.dice.choice(self.example.open_lists)
        is_top = steps is self.example.files["main"]["steps"]
        label = self.example.label("added")
        step = self.example.step(label, action="work", params={"path": label})
        insert(steps, 0 if is_top else self.dice.randint(0, len(steps)), step)
        return f"add the step {label}"

    def columns(self):
        columns = self.example.columns
        column = self.dice.choice(["unused", "extra", "id"])
        if column in columns:
            columns.remove(column)
            if column != "id":
                return f"remove the column {column}"
        columns.insert(self.dice.randint(0, len(columns)), column)
        return f"make the columns {columns}"

    def reorder(self):
        self.dice.shuffle(rows := self.example.rows)
        self.example.is_reordered = True
        return f"put the rows in the order {[row['id'] for row in rows]}"


def toggle(mapping, key, value):
    """Set a key, or remove it if it has that value."""
    clue = next(
        mapping[name] for name in ("as", "name", "params", "vars", "steps") if name in mapping
    )
    where = clue if isinstance(clue, str) else f"what has {str(clue)[:80]}"
    if mapping.get(key) == value:
        del mapping[key]
        return f"remove {key} from {where}"
    mapping[key] = value
    return f"set {key}: {value} on {where}"
