"""A function that is marked as a step: its keys, and what is known of each call."""

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from loopkit._calls.caller import CALLER
from loopkit._calls.context import Context
from loopkit._kernel.nested import Marked, StepCall
from loopkit._language.errors import InputError, Place, suggest, to_retry_on
from loopkit._language.policy import CONVERTERS, to_age
from loopkit._language.reader import invalid_value
from loopkit._language.results import PLAIN_DATA, Results
from loopkit._language.reuse import CACHE_KEYS
from loopkit._language.signature import signature_of
from loopkit._runtime.keys import StepKeys
from loopkit._store import arguments
from loopkit._store.code import code_fingerprint
from loopkit._store.exact import Incomparable, Speller
from loopkit._store.settings import spell_settings

_OWNERS = ("self", "cls")
_CODE = 12
# A script and a project's module have other names in a worker, or in another folder.
_SCRIPT, _PROJECT = re.compile(r"^__mp_main__$"), re.compile(r"^_loopkit_project_[0-9a-f]{8}[._]")


class Calls(Protocol):
    """Takes the calls of steps, on its event loop. `speller` lasts for one run."""

    loop: asyncio.AbstractEventLoop
    #: The id of that loop's thread.
    thread: int | None
    speller: Speller

    async def call(self, request: StepCall) -> Any: ...


def reference_of(function: Any) -> str:
    """Return `module:name`, which is the same in every process."""
    module = _PROJECT.sub("", _SCRIPT.sub("__main__", getattr(function, "__module__", "") or ""))
    return f"{module}:{function.__qualname__}"


class StepFunction:
    """Raises `TypeError` for a function that cannot be a step, or a key that is wrong."""

    def __init__(self, function: Any, keys: Mapping[str, Any]) -> None:
        if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
            raise TypeError(f"step marks a function, not {function!r}. Give its keys by name.")
        inner, self.name = inspect.unwrap(function), function.__name__
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the step '{self.name}' yields, which cannot be kept. Return a list.")
        self.is_async = inspect.iscoroutinefunction(function)
        #: A plain decorator round an async function may run it, or hand on its coroutine.
        self.may_be_async = inspect.iscoroutinefunction(inner)
        self.keys = {key: it for key, it in keys.items() if it is not None}
        self._function, self._signature = function, signature_of(function)
        parameters = self._signature.parameters
        self._names = [k for k, it in parameters.items() if it.kind is it.POSITIONAL_OR_KEYWORD]
        self._is_simple = len(self._names) == len(parameters)
        try:
            self._cache, self._varying, self._marked = self._read_keys(inner)
        except InputError as error:
            raise TypeError(f"the step '{self.name}': {error}") from None
        self._ignored, self.version = self._read_ignored(), (self._cache or {}).get("version")
        self._owner = next((it for it in [*parameters][:1] if it in _OWNERS), None)
        self._identity = self._marked.reference + spell_settings(function)
        self._codes: WeakKeyDictionary[Speller, tuple[str, str | None]] = WeakKeyDictionary()

    def _read_keys(self, inner: Any) -> tuple[dict[str, Any] | None, dict[str, Any], Marked]:
        known, keys = StepKeys.__annotations__, self.keys
        if unknown := keys.keys() - known.keys():
            raise InputError(f"there is no key '{min(unknown)}'.{suggest(min(unknown), known)}")
        if "cost" in keys and "limit" not in keys:
            raise InputError("cost counts towards a limit. Name one with limit.")
        varying = {it: keys[it] for it in ("limit", "cost") if callable(keys.get(it))}
        fixed = [(k, _read(k, it)) for k, it in keys.items() if k in CONVERTERS.keys() - varying]
        fixed += [("retry_on", to_retry_on(keys["retry_on"]))] if "retry_on" in keys else []
        cache = _read_cache(keys.get("cache", False))
        age = _read("for", cache["for"], to_age) if cache and "for" in cache else None
        code = getattr(inner, "__code__", None)
        place = Place(f"{code.co_filename}:{code.co_firstlineno}" if code else self.name)
        reference = reference_of(self._function)
        return (
            cache,
            varying,
            Marked(self.name, reference, place, (*fixed,), cache is not None, age),
        )

    def _read_ignored(self) -> frozenset[str]:
        given, parameters = self.keys.get("ignore", ()), self._signature.parameters
        names = frozenset([given] if isinstance(given, str) else given)
        takes_any = any(it.kind is it.VAR_KEYWORD for it in parameters.values())
        if (unknown := names - parameters.keys()) and not takes_any:
            cause = f"the step '{self.name}' has no argument '{min(unknown)}' to ignore."
            raise TypeError(cause + suggest(min(unknown), parameters))
        return names

    def request(self, calls: Calls, positional: tuple[Any, ...], named: dict[str, Any]) -> StepCall:
        """Raises `InputError` for a call that could not be kept, before it is made."""
        if self._is_simple and not named and len(positional) == len(self._names):
            given = dict(zip(self._names, positional))  # noqa: B905
        else:
            given = self._bind(positional, named)
        spelt = self._spell(given)
        if (codes := self._codes.get(calls.speller)) is None:
            codes = self._codes[calls.speller] = self._read_code()
        text = self._identity + "".join(sorted(spelt.values()))
        request = StepCall(self._marked, text, codes[0], None)  # type: ignore[arg-type]
        if self._owner in given and request.code:  # It may call any other method.
            kind = owner if isinstance(owner := given[self._owner], type) else type(owner)
            of_class = calls.speller.code(kind, is_whole=False)
            request.code = request.code + of_class[:_CODE] if of_class else ""
        if self._varying:
            values = ((key, _apply(it, given)) for key, it in self._varying.items())
            request.keys = {key: _read(key, it) for key, it in values if it is not None}
        if self._cache is not None:
            counted = {name: given[name] for name in spelt}
            self._describe_for_cache(request, given, counted, codes[1], calls.speller)
        return request

    @cached_property
    def results(self) -> Results:
        """An annotation may name a class that is defined after the function."""
        return Results(self._function, f"the step '{self.name}'")

    def _read_code(self) -> tuple[str, str | None]:
        code = code_fingerprint(self._function)
        whole = code or (self._cache is not None and code_fingerprint(self._function, True)) or None
        # An update leaves a cached call to the cache, which also knows its files and its version.
        return code[:_CODE] if code and self._cache is None else "", whole

    def _bind(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """Raises `TypeError`, as the call would."""
        try:
            bound = self._signature.bind(*positional, **named)
        except TypeError as error:
            if hasattr(self._function, "__wrapped__"):  # A decorator may add or take arguments.
                return {f"{number}": it for number, it in enumerate(positional, 1)} | named
            raise TypeError(f"{self.name}() {error}") from None
        bound.apply_defaults()
        given: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            is_rest = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            is_spread = is_rest and name not in self._ignored and given.keys().isdisjoint(value)
            given.update(value if is_spread else {name: value})
        return given

    def _spell(self, given: dict[str, Any]) -> dict[str, str]:
        """Spell each argument that counts. A default may be any object."""
        parts = {}
        for name, value in given.items():
            if name in self._ignored or type(value) is Context:
                continue
            spell = spell_settings if name == self._owner else arguments.spell
            try:
                parts[name] = f",{name!a}={spell(value)}"
            except Incomparable as error:
                if value is not getattr(self._signature.parameters.get(name), "default", None):
                    raise InputError(
                        f"the argument '{name}' of the step '{self.name}' has a value of type "
                        f"{error}, by which a resume could not know the call. If it has no say in "
                        f'the result, mark the step with ignore=["{name}"]. Else pass {PLAIN_DATA}.'
                    ) from None
        return parts

    def _describe_for_cache(
        self,
        request: StepCall,
        given: dict[str, Any],
        counted: dict[str, Any],
        code: str | None,
        speller: Speller,
    ) -> None:
        assert self._cache is not None
        version, files = (_apply(self._cache.get(it), given) for it in ("version", "files"))
        files = [files] if isinstance(files, str | os.PathLike) else files or ()
        request.files = [os.path.abspath(it) for it in files]  # noqa: PTH100
        owner = self._owner in counted and code_fingerprint(counted.pop(self._owner), True)
        if code is not None and owner is not None:
            with suppress(Incomparable):
                request.exact = speller.spell([code, owner, counted, version])

    async def awaited(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self.results.keep(await self._invoke(positional, named))

    def called(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        result = self._invoke(positional, named)
        if self.may_be_async and inspect.isawaitable(result):
            return self._finished(result)
        return self.results.keep(result)

    async def _finished(self, result: Awaitable[Any]) -> Any:
        return self.results.keep(await result)

    def _invoke(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if Context in map(type, positional) or (named and Context in map(type, named.values())):
            positional = tuple(map(_own_context, positional))
            named = {name: _own_context(it) for name, it in named.items()}
        return self._function(*positional, **named)


def _own_context(value: Any) -> Any:
    """A step has its own attempts, and its own idempotency key."""
    caller = CALLER.get()
    return Context(caller.attempt, None) if caller and type(value) is Context else value


def _read(key: str, value: Any, convert: Callable[[Any], Any] | None = None) -> Any:
    try:
        return (convert or CONVERTERS[key])(value)
    except ValueError as error:
        raise invalid_value(key, value, error) from None


def _read_cache(given: Any) -> dict[str, Any] | None:
    if isinstance(given, bool):
        return {} if given else None
    if not isinstance(given, Mapping):
        raise InputError("cache takes True, or a mapping such as {'for': '12h'}.")
    keys, known = {key.removesuffix("_"): it for key, it in given.items()}, CACHE_KEYS[:-1]
    if "ignore" in keys:
        raise InputError("give ignore to the step itself, and not under its cache.")
    if unknown := keys.keys() - {*known}:
        raise InputError(f"cache has no key '{min(unknown)}'.{suggest(min(unknown), known)}")
    return keys


def _apply(value: Any, given: dict[str, Any]) -> Any:
    """A function of a step's arguments gets those that it names, or else all in their order."""
    if not callable(value):
        return value
    if inspect.isfunction(value):
        own = signature_of(value).parameters
        if all(name in given or it.default is not it.empty for name, it in own.items()):
            return value(**{name: given[name] for name in own if name in given})
    return value(*given.values())
