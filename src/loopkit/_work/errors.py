"""A step's failure, on its way up through the steps around it."""

from loopkit._language.errors import ActionError, standing_for
from loopkit._language.plan import Step


class StepFailure(ActionError):
    """`step` is the one that it began in. With `is_final`, its `on_error` does not apply."""

    def __init__(self, error: ActionError, step: Step, is_final: bool = False) -> None:
        super().__init__(str(error), error.retry, error.retry_after, error.throttled)
        self.step, self.place, self.is_final = step, step.place, is_final
        standing_for(error, self)

    @classmethod
    def of(cls, error: ActionError, step: Step) -> "StepFailure":
        return error if isinstance(error, StepFailure) else cls(error, step)

    def with_place(self, message: str) -> str:
        """Put the place of the cause in front of a message that ends with this failure."""
        # An expression's error has a place of its own, which is the more exact.
        if str(self).startswith(f"{self.place.file}:"):
            place, _, cause = str(self).partition(" ")
            return f"{place} {message}: {cause}"
        # The steps of a mapping, of `map` and of `--each` stand on no line.
        return f"{self.place}: {message}: {self}" if self.place.line else f"{message}: {self}"
