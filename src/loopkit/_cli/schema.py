"""The command that prints a JSON Schema of pipelines.

The schema is for editors, and errs on the side of accepting: `check` has the last word.
"""

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

import click

from loopkit._cli.actions import choices
from loopkit._cli.fields import Field, Struct, of_param, structs_in
from loopkit._cli.options import installed
from loopkit._display import text
from loopkit._language.actions import Action
from loopkit._language.call_planner import DEFAULT_ACTION
from loopkit._language.catalog import Catalog
from loopkit._language.coerce import TYPES
from loopkit._language.conditions import COMPARATORS
from loopkit._language.constraints import takes_raw_input
from loopkit._language.converters import members
from loopkit._language.params import CHILD_PARAMS
from loopkit._language.planner import PIPELINE_KEYS, RUN_ON, STEP_KEYS
from loopkit._language.reader import REF
from loopkit._language.reuse import CACHE_KEYS
from loopkit._language.signature import REQUIRED, Signature
from loopkit._language.staging import NAMED_LOOP_KEYS
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import FALSE_WORDS, as_text, jsonable, to_json
from loopkit._language.variables import VARIABLE_KEYS

Schema = dict[str, Any]


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _any_of(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def _matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": pattern}


def _words(*words: Any) -> Schema:
    return _any_of({"enum": list(words)}, _EXPRESSION)


def _in_any_case(words: Iterable[str]) -> Schema:
    spelt = ("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in words)
    return _matching(rf"^\s*({'|'.join(spelt)})\s*$")


_EXPRESSION, _TEXT, _CONDITION = _ref("expression"), _ref("text"), _ref("condition")
_INTEGER, _NUMBER, _BOOLEAN = _ref("integer"), _ref("number"), _ref("boolean")
_SPELT_NUMBER = _matching(r"^\s*[-+−]?[.]?[0-9][-+0-9.,'’\seE]*$")
_SECONDS = _any_of(_NUMBER, _matching(r"[0-9]\s*[smhdSHD]\s*$"))
_MAPPING = _any_of({"type": "object"}, _EXPRESSION)
_TEXTS = _any_of(_TEXT, {"type": "array", "items": _TEXT})
_HAS_EXPRESSION = r"\{\{|\{%|\$\{"

_KEYS: dict[str, tuple[Schema, str]] = {
    "description": ({}, "What this is for."),
    "vars": ({"type": "object", "additionalProperties": _ref("variable")}, "The variables."),
    "loops": ({"type": "object", "additionalProperties": _ref("loop")}, "Loops for in_loop."),
    "max_operations": (_INTEGER, "Most rows times steps in named loops without levels."),
    "lock": ({"enum": ["skip", "wait", "fail"]}, "What a run does while another is under way."),
    "steps": ({"type": "array", "items": _ref("step")}, "What to do, in order or by level."),
    "output": ({}, "The value of the steps."),
    "name": (_TEXT, "Later steps read the result as steps.NAME."),
    "notes": ({}, "Remarks for the reader."),
    "action": (_ref("action"), f"What the step does. The default is {DEFAULT_ACTION}."),
    "params": ({"type": "object"}, "The params of the action."),
    "condition": (_CONDITION, "False skips the step. It is checked once, before any item."),
    "run_on": ({"enum": [*RUN_ON]}, "After which outcome the step runs."),
    "spend": (_TEXT, "What a call has cost, for --budget. Its value is named output."),
    "fail_when": (_CONDITION, "True fails the attempt. Its value is named output."),
    "reread": (_BOOLEAN, "Keep the data out of the journal, and read it again on a resume."),
    "rerun": (_BOOLEAN, "Run again on a resume, as a login must."),
    "overwrite": (_BOOLEAN, "Let several items write one file, and keep the last."),
    "cache": (_any_of(_BOOLEAN, _ref("cache")), "Reuse the result of an equal call, in any run."),
    "for": (_TEXT, "How long a result is reused, such as 12h or 30d."),
    "files": (_TEXTS, "Files that the call reads. After an edit of one, it is made anew."),
    "version": ({}, "Change it to make the calls anew."),
    "ignore": (_TEXTS, "The params that have no say in the result."),
    "creates": (_TEXT, "The file that the action makes, at target. If it exists, nothing runs."),
    "level": (_INTEGER, "Lower levels run first, and the steps of one level together."),
    "loop": (_any_of({"type": "array"}, _MAPPING), "Run once for each of these items."),
    "loop__ref": (_TEXT, "The loop's items, as a bare expression."),
    "in_loop": (_TEXT, "The named loop that the step belongs to."),
    "retries": (_INTEGER, "Further attempts after the first."),
    "retry_delay": (_SECONDS, "Seconds before the first retry. The wait then doubles."),
    "timeout": (_SECONDS, "Seconds for one attempt."),
    "rate": (_any_of(_matching("/"), _EXPRESSION), "Attempts in a time: 5/s, 100/m or 1000/d."),
    "limit": (_TEXT, "The limit in loopkit.toml that each call draws on."),
    "cost": (_TEXT, "What a call takes of its limit's cost, such as tokens."),
    "on_error": (_words("stop", "finish", "ignore"), "What a failure does."),
    "tolerate": (_any_of(_INTEGER, _matching("%")), "Failures that do not count: 3, or 2%."),
    "parallel": (_any_of(_INTEGER, {"const": "auto"}), "Items at once."),
    "batch": (_INTEGER, "Run the body once for up to this many items, as a list."),
    "pause": (_SECONDS, "Seconds between two items."),
    "max_iterations": (_INTEGER, "A longer source fails the step. null lifts the guard."),
    "record_values": (_BOOLEAN, "false keeps the items out of the history."),
    "verbosity": (_words("silent", "normal", "children"), "How much the console shows."),
    "silent": (_BOOLEAN, "Keep what the iterations print off the console."),
    "backend": (_TEXT, "Where the child pipelines run."),
    "where": (_CONDITION, "False skips the item."),
    "stop_when": (_CONDITION, "True ends the loop, before an item."),
    "suspend_when": (_CONDITION, "True suspends the run, before an item."),
    "until": (_CONDITION, "True ends the loop, after an item. Its value is named output."),
    "as": (_TEXT, "The item's variable."),
    "key": ({}, "An expression that names the item, in the log and for a resume."),
    "query": ({"type": "string"}, "SQL that gives a row for each pass."),
    "database": (_TEXT, "A name from loopkit.toml, a URL or an SQLite file."),
    "pipeline": (_TEXT, "The child pipeline."),
    "set": ({"type": ["object", "string"]}, "Values for the child's variables."),
    "var_set": (_TEXT, "A set of variables from loopkit.toml, for the child."),
    "clear_vars": (_BOOLEAN, "The child inherits no variables."),
    "default": ({}, "The value, unless one is given."),
    "type": ({"enum": list(TYPES)}, "What a given value is converted to."),
    "format": (_TEXT, "How a date is written, such as %d/%m/%Y."),
    "required": (_BOOLEAN, "Refuse to run without a value."),
    "env": (_TEXT, "The environment variable that gives the value."),
    "secret": (_BOOLEAN, "Show it as ***, and never store it."),
    "shared": (_BOOLEAN, "One value for all iterations."),
}

_SCALARS: dict[Any, Schema] = {
    **dict.fromkeys((str, bytes, Template, Path, date, datetime), _TEXT),
    **dict.fromkeys((float, Decimal), _NUMBER),
    int: _INTEGER,
    bool: _BOOLEAN,
    NoneType: {"type": "null"},
}
_LISTS = (list, tuple, Sequence, Collection, Iterable, Iterator, set, Set, frozenset, Table)


@click.command()
def schema() -> None:
    """Print a JSON Schema of pipelines, for editors.

    It knows the params of the actions that are installed, and of the project's own.

    \b
    Example:
      loopkit schema > loopkit.schema.json
    """
    print(to_json(_pipeline(installed(text.warn)), indent=2))


def _pipeline(catalog: Catalog) -> Schema:
    actions, types = {}, _Types()
    for name, action in sorted(catalog.actions.items()):
        try:
            actions[name] = _params(action, catalog.signature(action), types)
        except ValueError as error:
            text.warn(f"{name} cannot be used: {error}")
    named_loop = _object(_properties(key for key in NAMED_LOOP_KEYS if key != "parallel"))
    declares = _any_of(*({"required": [key]} for key in VARIABLE_KEYS))
    booleans = ["true", "t", "yes", "y", "on", "x", *sorted(FALSE_WORDS)]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "loopkit pipeline",
        **_object(_properties(PIPELINE_KEYS)),
        "anyOf": [{"required": ["steps"]}, {"required": ["output"]}],
        "definitions": {
            "step": _object(_properties(STEP_KEYS)) | {"allOf": list(_by_action(actions))},
            "action": {"enum": list(actions)},
            "cache": _object(_with_refs(_properties(CACHE_KEYS))),
            "loop": named_loop | {"required": ["description", "query"]},
            "variable": {
                "if": {"type": "object", **declares},
                "then": _object(_properties(VARIABLE_KEYS)),
            },
            "condition": _any_of(_TEXT, _rule()),
            "expression": _matching(_HAS_EXPRESSION),
            "text": {"type": ["string", "number", "boolean"]},
            "integer": _any_of({"type": "integer"}, _SPELT_NUMBER, _EXPRESSION),
            "number": _any_of({"type": "number"}, _SPELT_NUMBER, _EXPRESSION),
            "boolean": _any_of({"type": "boolean"}, _in_any_case(booleans), _NUMBER),
            **types.definitions,
        },
    }


def _object(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _properties(keys: Iterable[str]) -> Schema:
    """Every key may be null, which leaves it at its default."""
    return {key: _or_null(_KEYS[key][0]) | {"description": _KEYS[key][1]} for key in keys}


def _or_null(found: Schema) -> Schema:
    # Below an anyOf, a validator would blame a whole list of steps for one slip in it.
    if isinstance(found.get("type"), str):
        return found | {"type": [found["type"], "null"]}
    return _any_of(found, {"type": "null"})


def _rule() -> Schema:
    rules = {"type": "array", "items": _CONDITION, "minItems": 1}
    comparison = {
        "variable": _TEXT,
        "qualifier": {"enum": ["is", "not"]},
        "comparator": {"enum": [*COMPARATORS, "blank"]},
        "value": {},
    }
    return _object({"any": rules, "all": rules, **comparison})


def _by_action(actions: dict[str, Schema]) -> Iterator[Schema]:
    for name, params in actions.items():
        is_named = {"properties": {"action": {"const": name}}}
        is_required = name != DEFAULT_ACTION
        then = {"properties": {"params": params}, "required": ["params"] * ("allOf" in params)}
        yield {"if": is_named | {"required": ["action"] * is_required}, "then": then}


def _with_refs(properties: Schema) -> Schema:
    return properties | {
        name + REF: _TEXT | {"description": f"{name}, as a bare expression."} for name in properties
    }


def _required(fields: Iterable[Field]) -> list[Schema]:
    return [
        _any_of(*({"required": [name + ending]} for name in it.names for ending in ("", REF)))
        for it in fields
        if it.default is REQUIRED
    ]


def _params(action: Action, signature: Signature, types: "_Types") -> Schema:
    fields = [*map(of_param, signature.params.values())]
    types.define(structs_in(fields))
    takes_child = action.is_loop or action.runs_child
    properties = _properties(CHILD_PARAMS if takes_child else ())
    if "filename" in signature.params:  # The step's own key may stand among the params too.
        properties |= _properties(["overwrite"])
    found = _object(_with_refs(properties | types.properties(fields))) | {
        "description": inspect.getdoc(action.function) or action.name,
        "additionalProperties": signature.others is not None,
    }
    fields += [Field(("pipeline",), str, REQUIRED, "")] * action.runs_child
    required = _required(fields)
    return found | ({"allOf": required} if required else {"type": ["object", "null"]})


class _Types:
    """Turns annotations into schemas. Each struct is a definition, since it may hold itself."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[Any, str] = {}

    def define(self, structs: dict[Any, Struct]) -> None:
        new = [kind for kind in structs if kind not in self._names]
        for kind in new:  # By number, as two classes may have one name.
            self._names[kind] = f"struct{len(self._names) + 1}"
        for kind in new:
            found = self._struct(structs[kind])
            self.definitions[self._names[kind]] = {"title": kind.__name__, **found}

    def properties(self, fields: list[Field]) -> Schema:
        return {name: self._field(it) for it in fields for name in it.names}

    def _struct(self, struct: Struct) -> Schema:
        found = _object(_with_refs(self.properties(struct.fields))) | {
            "additionalProperties": struct.takes_other_keys,
            "patternProperties": {_HAS_EXPRESSION: {}},
        }
        if required := _required(struct.fields):
            # A key that is an expression may turn out to be any of them.
            found |= {"if": {"propertyNames": {"not": _EXPRESSION}}, "then": {"allOf": required}}
        return _any_of(found, {}) if struct.takes_raw_input else found

    def _field(self, field: Field) -> Schema:
        found = self._value(field.annotation)
        if field.default is None:
            found = _or_null(found)
        elif field.default is not REQUIRED:
            found |= {"default": jsonable(field.default)}
        return found | ({"description": field.description} if field.description else {})

    def _value(self, annotation: Any) -> Schema:
        parts = annotation, *get_args(annotation)
        is_raw = any(get_origin(it) is Annotated and takes_raw_input(it) for it in parts)
        return _any_of(*map(self._member, members(annotation)), {} if is_raw else _EXPRESSION)

    def _member(self, member: Any) -> Schema:
        kind, arguments = get_origin(member) or member, get_args(member)
        if values := choices(member):
            names = getattr(member, "__members__", ())
            return {"enum": [*dict.fromkeys([*jsonable(values), *map(as_text, values), *names])]}
        if kind in self._names:
            return _ref(self._names[kind])
        if kind is tuple and arguments and ... not in arguments:
            return {"type": "array", "items": [*map(self._value, arguments)]}
        if kind in _LISTS:
            return {"type": "array", "items": self._value(arguments[0]) if arguments else {}}
        if kind in (dict, Mapping):
            return {
                "type": "object",
                "patternProperties": {f"{REF}$": _TEXT},
                "additionalProperties": self._value(arguments[1]) if arguments else {},
            }
        return _SCALARS.get(kind, {})
