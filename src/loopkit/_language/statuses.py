"""The words for how work stands."""

from typing import Literal

Status = Literal[
    "running", "success", "failure", "skipped", "suspended", "cancelled", "interrupted"
]
