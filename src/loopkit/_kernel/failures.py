"""Turns whatever an action raises into a failure that a person can read."""

from loopkit._language.errors import ActionError
from loopkit._language.plan import Step


class Failure(ActionError):
    """A step's failure, on its way up. `step` is the one that it began in.

    With `is_final`, the `on_error` of that step does not cover it.
    """

    def __init__(self, error: ActionError, step: Step, is_final: bool = False) -> None:
        super().__init__(str(error), error.retry, error.retry_after)
        self.step = step
        self.is_final = is_final

    @classmethod
    def of(cls, error: ActionError, step: Step) -> "Failure":
        return error if isinstance(error, Failure) else cls(error, step)

    def placed(self, message: str) -> str:
        """Put the place of the cause in front of a message that ends with this failure."""
        place, file = f"{self.step.place}: ", f"{self.step.place.file}:"
        # An expression's error has a place of its own, which is the more exact.
        if str(self).startswith(file):
            place, _, cause = str(self).partition(" ")
            return f"{place} {message}: {cause}"
        # The steps of a mapping, of `map` and of `--each` stand on no line.
        return f"{place if self.step.place.line else ''}{message}: {self}"
