"""The words for how work stands."""

from typing import Literal

Status = Literal[
    "success", "failure", "skipped", "running", "suspended", "cancelled", "interrupted"
]
