"""Finds and calls a user's function, in the same way in this process and in a worker."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from loopkit import ActionError


def split(reference: str) -> tuple[str, str]:
    """Split `module:name`, or raise `ActionError` if it has another form."""
    module, _, name = reference.partition(":")
    # A file such as my-jobs.py can be imported, though no import statement can name it.
    parts = [part.replace("-", "_") for part in module.split(".")]
    if all(f"_{part}".isidentifier() and part for part in parts) and (
        not module.endswith(".py") and all(part.isidentifier() for part in name.split("."))
    ):
        return module, name
    raise ActionError(
        f"'{reference}' does not have the form module:name. For the function clean in "
        "jobs/tables.py, write jobs.tables:clean.",
        retry=False,
    )


def find(
    reference: str, import_module: Callable[[str], ModuleType], project: str
) -> Callable[..., Any]:
    """Import the function that `reference` names, or raise `ActionError`."""
    module, name = split(reference)
    try:
        found: Any = import_module(module)
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module}.".startswith(f"{missing}."):
            raise ActionError(_no_module(missing, project), retry=False) from None
        raise ActionError(
            f"importing '{module}' failed: {type(error).__name__}: {error}", retry=False
        ) from error
    owner = module
    for part in name.split("."):
        if not hasattr(found, part):
            functions = (key for key, value in inspect.getmembers_static(found) if callable(value))
            raise ActionError(
                f"'{owner}' has no function '{part}'.{_suggest(part, functions)}", retry=False
            )
        found, owner = getattr(found, part), f"{owner}.{part}"
    if not callable(found):
        raise ActionError(
            f"'{reference}' is no function: its type is {type(found).__name__}.", retry=False
        )
    function: Callable[..., Any] = found
    return function


def call(reference: str, function: Callable[..., Any], args: Mapping[str, Any]) -> Any:
    """Call a function with keywords. Raise `ActionError` if it does not take them."""
    try:
        with exit_as_failure(reference):
            return function(**args)
    except TypeError as error:
        # Asked only now, since a decorator may supply what the signature seems to require.
        if (advice := _advice_on_arguments(function, args)) is None:
            raise
        raise ActionError(
            f"'args' do not fit {reference}: TypeError: {error}.{advice}", retry=False
        ) from None


@contextmanager
def exit_as_failure(reference: str) -> Iterator[None]:
    """Keep a function that was written as a script from ending the whole program."""
    try:
        yield
    except (SystemExit, KeyboardInterrupt) as error:
        raise ActionError(f"{reference} raised {type(error).__name__}: {error}") from error


def _advice_on_arguments(function: Callable[..., Any], args: Mapping[str, Any]) -> str | None:
    """Give None if the function seems to take `args`, or else a remedy with a leading space."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some built-in functions do not tell.
        return None
    try:
        signature.bind(**args)
    except TypeError:
        parameters = signature.parameters
        if any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in parameters.values()):
            return " 'args' are keywords, so wrap it in a function that takes keywords."
        unused = [name for name in parameters if name not in args]
        near = (_suggest(name, unused) for name in args if name not in parameters)
        return next(filter(None, near), f" It takes: {', '.join(parameters) or 'nothing'}.")
    return None


def _no_module(name: str, project: str) -> str:
    import pkgutil
    from pathlib import Path

    *packages, last = name.split(".")
    known = (module.name for module in pkgutil.iter_modules([str(Path(project, *packages))]))
    return (
        f"there is no module '{name}' in the project ({project}) or among the installed "
        f"packages.{_suggest(last, known)}"
    )


def _suggest(name: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
