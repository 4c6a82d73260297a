"""The entry of a top-level run."""

import json
from time import time

import attrs

from loopkit._language.plan import Pipeline
from loopkit._store import files, queries, redo
from loopkit._store.entry import Visibility
from loopkit._store.inputs import drop_copies
from loopkit._store.journal import Journal
from loopkit._store.pipeline_entry import PipelineEntry
from loopkit._store.records import stored_path
from loopkit._store.rows import NULL, RunRow, StepRow


class RunEntry(PipelineEntry):
    """On a worker, this stands in for the caller at `frame`. `before` is its row as found."""

    __slots__ = ("_steps_before", "before")

    row: RunRow

    def __init__(
        self, journal: Journal, view: Visibility, name: str, resumes: bool = False, frame: str = ""
    ) -> None:
        self.journal, self.row, self.view, self.resumes = journal, journal.head, view, resumes
        self.name, self.frame, self._saw, self.watches = name, frame, {}, ()
        self.parent = self.shared = self.plan = self._records = None
        self.is_checking = False
        self.before = attrs.evolve(journal.head)
        self._steps_before: list[StepRow] = []

    def key_of(self, pipeline: Pipeline) -> str:
        """Return what the journal knows a pipeline by."""
        file = pipeline.file
        return stored_path(file, self.journal.project) if file else f"<{pipeline.name}>"

    def has_changed(self, pipeline: Pipeline) -> bool:
        """Say whether a pipeline has been edited since the run last loaded it."""
        was = json.loads(self.before.digests).get(self.key_of(pipeline), pipeline.digest)
        return bool(was != pipeline.digest)

    def note_version(self, pipeline: Pipeline) -> None:
        digests = json.loads(self.row.digests) | {self.key_of(pipeline): pipeline.digest}
        self.row.digests = json.dumps(digests)
        self.journal.save(self.row)

    def begin_run(self, name: str, request: str) -> None:
        row = self.row
        row.pipeline, row.request, row.status = name, request, "running"
        row.ended, row.error, row.output, row.ignored = 0, "", NULL, 0
        if self.resumes:
            self._steps_before = queries.steps_of(self.journal.database, "")

    def mark_redo(self, what: redo.Redo) -> None:
        redo.mark(self.journal, what)

    def reopen_damaged_work(self) -> list[str]:
        """Have each file that lacks its bytes written again. Returns their names. This blocks."""
        journal, names = self.journal, []
        # What a person has edited since the run ended is meant to be read.
        if self.before.ended:
            drop_copies(journal, edited_after=self.before.ended)
        for file, path in files.find_incomplete(journal.codec, journal.folder, journal.project):
            files.reopen_writer(journal, file)
            names.append(stored_path(path, journal.project))
        return names

    def keep_output(self, packed: str) -> None:
        self.row.output = packed

    def end_run(self, status: str, error: str) -> None:
        """Commit how the run has ended."""
        row = self.row
        row.status, row.error, row.ended = status, self.redact(error), time()
        self.journal.save(row)
        self.journal.flush()

    def drop_copies(self) -> None:
        """Nothing will read the run's input again, once it has no failure left."""
        if self.row.status == "success" and not self.row.ignored:
            drop_copies(self.journal)

    def put_back(self) -> None:
        """Show the run as it was found, since this process has done no work on it."""
        before, row = self.before, self.row
        if row.status != "success":
            row.status, row.error = before.status, before.error
            row.output, row.ignored = before.output, before.ignored
            now = {it.token: it for it in queries.steps_of(self.journal.database, "")}
            for old in self._steps_before:
                if (new := now.get(old.token)) and (new.status != "success" or not new.position):
                    # What was decided for the step stands, as its writes may have been discarded.
                    self.journal.save(attrs.evolve(old, resume=new.resume, saw=new.saw))
        row.ended = before.ended
        self.journal.save(row)
