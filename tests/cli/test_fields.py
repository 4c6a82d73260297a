"""What `actions` and `schema` show of params that are models, dataclasses and their like."""

import inspect
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator

from loopkit._cli.main import loopkit
from loopkit._language.document import Problems, read_yaml

PLUGIN = """
    import dataclasses
    from typing import Annotated, NotRequired, TypedDict

    import attrs
    from pydantic import BaseModel, BeforeValidator, Field, model_validator

    import loopkit

    class Model(BaseModel, extra="forbid"):
        count: int = Field(description="How many.")
        unit: str = "kg"
        parts: list["Model"] = Field(default_factory=list)

    @dataclasses.dataclass
    class Data:
        count: int = dataclasses.field(metadata={"description": "How many."})
        unit: str = "kg"
        parts: list["Data"] = dataclasses.field(default_factory=list)
        total: int = dataclasses.field(default=0, init=False)

    @attrs.define
    class Attrs:
        _count: int = attrs.field(metadata={"description": "How many."})
        unit: str = "kg"
        parts: list["Attrs"] = attrs.Factory(list)

    class Typed(TypedDict):
        count: Annotated[int, Field(description="How many.")]
        unit: "NotRequired[str]"
        parts: NotRequired[list["Typed"]]

    for kind in Model, Data, Attrs, Typed:
        def take(it: kind): ...
        globals()[f"take_{kind.__name__}"] = loopkit.action(f"take.{kind.__name__.lower()}")(take)

    @dataclasses.dataclass(frozen=True)
    class Size:
        width: int = 1

    class Order(BaseModel):
        number: int = Field(alias="orderNo")
        buyer: "Buyer | None" = None
        sizes: dict[str, Size] = {}
        tags: Annotated[list[str], BeforeValidator(str.split)] = []

    class Buyer(BaseModel):
        last: Order | None = None

        @model_validator(mode="before")
        @classmethod
        def from_name(cls, value):
            return {} if isinstance(value, str) else value

    @loopkit.action("ship")
    def ship(
        orders: tuple[Order, ...],
        box: Size = Size(2),
        counts: dict[str, int] = Field({}, description="By shop."),
    ): ...
"""
KINDS = ["Model", "Data", "Attrs", "Typed"]


@pytest.fixture(autouse=True)
def plugin(project):
    project.write("loopkit.toml", 'plugins = ["records_plugin.py"]')
    project.write("records_plugin.py", PLUGIN)


def printed(*arguments):
    done = CliRunner().invoke(loopkit, arguments, catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.fixture
def verdicts(project):
    """Gives whether the check and the schema accept a step."""
    validator = Draft7Validator(json.loads(printed("schema")))

    def of(action, params):
        text = f"vars: {{n: 1, key: count}}\nsteps: [{{action: {action}, params: {params}}}]"
        pipeline = read_yaml(text, "p.yaml", Problems()).data()
        return not project.problems(text), validator.is_valid(pipeline)

    return of


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_class_shows_its_fields_once_though_it_holds_itself(kind):
    lines = printed("actions", f"take.{kind.lower()}").splitlines()
    unit = "optional" if kind == "Typed" else 'default: "kg"'
    assert [" ".join(line.split()) for line in lines[2:]] == [
        "Params:",
        f"it required {kind}",
        "",
        f"{kind} is a mapping of:",
        "count required integer How many.",
        f"unit {unit} text",
        f"parts optional list of {kind}",
    ]


def test_aliases_and_nested_classes_are_shown():
    assert printed("actions", "ship") == inspect.cleandoc("""
        ship

        Params:
          orders  required               tuple of Order
          box     default: {"width": 2}  Size
          counts  default: {}            mapping         By shop.

        Order is a mapping of:
          orderNo or number  required     integer
          buyer              optional     Buyer
          sizes              default: {}  mapping of Size
          tags               default: []  list of text

        Buyer is a mapping of:
          last  optional  Order

        Size is a mapping of:
          width  default: 1  integer
    """)


def test_the_schema_has_the_descriptions_and_defaults_of_fields():
    schema = json.loads(printed("schema"))
    Draft7Validator.check_schema(schema)
    fields = {it.get("title"): it.get("properties") for it in schema["definitions"].values()}
    assert [fields[kind]["count"]["description"] for kind in KINDS] == ["How many."] * 4
    assert [fields[kind]["unit"].get("default") for kind in KINDS] == ["kg", "kg", "kg", None]


@pytest.mark.parametrize("kind", KINDS)
def test_the_schema_and_the_check_agree_on_each_kind_of_class(verdicts, kind):
    expected = {
        "{it: {count: 1}}": True,
        "{it: {count: '2', unit: g, parts: [{count: 3, parts: []}]}}": True,
        "{it__ref: vars}": True,
        "{it: '{{ vars }}'}": True,
        "{it: {count: '{{ n }}', parts: ['${vars}', {count__ref: n}]}}": True,
        "{it: {count__ref: n, parts__ref: '[]'}}": True,
        "{it: {'{{ key }}': 1}}": True,
        "{it: text}": False,
        "{it: {unit: g}}": False,
        "{it: {count: many}}": False,
        "{it: {count: 1, parts: [{count: 1, uint: g}]}}": False,
    }
    found = {params: verdicts(f"take.{kind.lower()}", params) for params in expected}
    assert found == {params: (fits, fits) for params, fits in expected.items()}


def test_the_schema_accepts_what_pydantic_lets_pass(verdicts):
    for order in [
        "{orderNo: 1}",
        "{number: 1, unknown: 2}",
        "{orderNo__ref: n, buyer: null}",
        "{number: 1, buyer: Ada, tags: a b}",
        "{number: 1, buyer: {last: {number: 2}}, sizes: {a: {unknown: 1}}}",
    ]:
        assert verdicts("ship", f"{{orders: [{order}]}}") == (True, True), order
    assert verdicts("ship", "{orders: [], counts: {a__ref: n}}") == (True, True)
    assert verdicts("ship", "{orders: [{buyer: Ada}]}") == (False, False)


def test_neither_command_imports_pydantic(project):
    project.write("loopkit.toml", "")
    script = (
        "import sys; from loopkit._cli.main import loopkit\n"
        "for words in ['schema'], ['actions', 'echo']: loopkit(words, standalone_mode=False)\n"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
