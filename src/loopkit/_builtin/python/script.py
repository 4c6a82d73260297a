"""Lets a worker import `__main__`: the script that embeds loopkit."""

import ast
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

from loopkit import ActionError

NAME_IN_WORKER = "__mp_main__"  # As in multiprocessing, so that a function can use that too.


class Script(NamedTuple):
    """`line` is where the script's top level stood when it needed a worker, if it still ran."""

    file: str
    package: str | None
    argv: list[str]
    line: int | None

    @classmethod
    def current(cls) -> Self:
        main = vars(sys.modules["__main__"])
        top = sys._current_frames().get(threading.main_thread().ident or 0)
        stack = traceback.walk_stack(top) if top else ()
        lines = [
            line
            for frame, line in stack
            if frame.f_globals is main and frame.f_code.co_name == "<module>"
        ]
        line = lines[-1] if lines else None
        return cls(main.get("__file__") or "", main.get("__package__"), sys.argv, line)

    def load(self) -> ModuleType:
        """Run the script once, under another name, so that it defines its functions and no more."""
        if sys.modules["__main__"].__name__ == NAME_IN_WORKER:
            return sys.modules["__main__"]
        tree = self._parse()
        module = ModuleType(NAME_IN_WORKER)
        module.__file__, module.__package__ = self.file, self.package
        sys.argv[:] = self.argv
        sys.modules[NAME_IN_WORKER] = module
        exec(compile(tree, self.file, "exec", dont_inherit=True), vars(module))
        sys.modules["__main__"] = module
        return module

    def _parse(self) -> ast.Module:
        if not Path(self.file).is_file():
            raise ActionError(
                "a worker process cannot import __main__, which has no file, as in a notebook. "
                "Move the function into a module, or run it on a thread.",
                retry=False,
            )
        tree = ast.parse(Path(self.file).read_bytes(), self.file)
        guarded = [
            range(node.lineno, (node.end_lineno or node.lineno) + 1)
            for node in ast.walk(tree)
            if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
        ]
        if not any(self.line is None or self.line in lines for lines in guarded):
            raise ActionError(
                f"a worker process imports {self.file}, which would start the run again. Start "
                'it under if __name__ == "__main__":, or move the function into a module.',
                retry=False,
            )
        return tree
