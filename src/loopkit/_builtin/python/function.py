"""Finds and calls a user's function, in the same way in this process and in a worker."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from loopkit import ActionError, suggest

Importer = Callable[[str], ModuleType]

# A file such as my-jobs.py can be imported, though no import statement can name it.
_REFERENCE = re.compile(r"([\w-]+(?:\.[\w-]+)*)(?<!\.py):(\w+(?:\.\w+)*)")
# A function that was written as a script must not end the whole program.
_EXITS = (SystemExit, KeyboardInterrupt)


def split_reference(reference: str) -> tuple[str, str]:
    """Split `module:name`, or raise `ActionError` if it has another form."""
    if match := _REFERENCE.fullmatch(reference):
        return match[1], match[2]
    raise ActionError(
        f"'{reference}' does not have the form module:name. For the function clean in "
        "jobs/tables.py, write jobs.tables:clean.",
        retry=False,
    )


class Function:
    """A function, and the reference that names it in messages."""

    def __init__(self, reference: str, target: Callable[..., Any]) -> None:
        self.is_async = inspect.iscoroutinefunction(target)
        self._reference = reference
        self._target = target

    @classmethod
    def find(cls, reference: str, import_module: Importer, project: Path) -> Self:
        """Import what `reference` names, or raise `ActionError`."""
        owner, name = split_reference(reference)
        found: Any = _import(owner, import_module, project)
        for part in name.split("."):
            if not hasattr(found, part):
                hint = suggest(part, [it for it in dir(found) if not it.startswith("__")])
                raise ActionError(f"'{owner}' has no function '{part}'.{hint}", retry=False)
            found, owner = getattr(found, part), f"{owner}.{part}"
        if not callable(found):
            kind = type(found).__name__
            raise ActionError(f"'{reference}' is no function: its type is {kind}.", retry=False)
        return cls(reference, found)

    def call(self, args: Mapping[str, Any]) -> Any:
        """Call it with keywords. If the result is awaitable, `finish` returns the rest."""
        try:
            return self._target(**args)
        except _EXITS as error:
            raise self._exit_error(error) from error
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # It came from inside.
                raise
            raise ActionError(
                f"'args' do not fit {self._reference}: {error}. They are passed as keywords.",
                retry=False,
            ) from None

    async def finish(self, result: Any) -> Any:
        try:
            while inspect.isawaitable(result):  # A decorator may hand on what it did not await.
                result = await result
            return result
        except _EXITS as error:
            raise self._exit_error(error) from error

    def _exit_error(self, error: BaseException) -> ActionError:
        return ActionError(f"{self._reference} raised {error!r}")


def _import(module: str, import_module: Importer, project: Path) -> ModuleType:
    try:
        return import_module(module)
    except ActionError:
        raise
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if not missing or not f"{module}.".startswith(f"{missing}."):
            cause = f"{type(error).__name__}: {error}"
            raise ActionError(f"importing '{module}' failed: {cause}", retry=False) from error
    *packages, last = missing.split(".")
    siblings = (file.stem for file in project.joinpath(*packages).glob("*.py"))
    raise ActionError(
        f"there is no module '{missing}' in the project ({project}) or among the installed "
        f"packages.{suggest(last, siblings)}",
        retry=False,
    )
