"""The fewest hunks that show a change, tried in copies of BASE."""

import dataclasses
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lossgap.diffing.hunks import Hunk, Patch
from lossgap.diffing.minimising import minimise
from lossgap.diffing.results import Culprit
from lossgap.launch.machine import cores
from lossgap.launch.session import Session
from lossgap.targets.model import Target, read_sources

# Each copy costs an import of Megatron.
MOST_COPIES = 40
MOST_SUSPECTS = 200
_MOST_AT_ONCE = 8


class Narrowing:
    """`head` is the session of HEAD; the copies run as it does. Close it to remove them."""

    def __init__(self, patch: Patch, head: Session, most_copies: int = MOST_COPIES) -> None:
        self._patch, self._head, self._copies_left = patch, head, most_copies
        self._copies: dict[frozenset[Hunk], Session] = {}
        self._lock = threading.Lock()

    @property
    def exhausted(self) -> bool:
        return self._copies_left <= 0

    def applied(self, hunks: Collection[Hunk]) -> Session:
        """A session on BASE with these hunks. Neither target's own files are touched."""
        if len(hunks) == len(self._patch.hunks):
            return self._head
        with self._lock:
            if (key := frozenset(hunks)) not in self._copies:
                self._copies_left -= 1
                self._copies[key] = self._head.on(self._copy(key))
            return self._copies[key]

    def close(self, keep: Collection[Collection[Hunk]] = ()) -> None:
        """Each copy's warm parent holds about 1 GB."""
        with self._lock:
            for key in self._copies.keys() - set(map(frozenset, keep)):
                session = self._copies.pop(key)
                session.close()
                shutil.rmtree(session.target.root, ignore_errors=True)

    def fewest(
        self,
        likely: Collection[Hunk],
        shows: Callable[[Session], bool],
        applied: Sequence[Hunk] = (),
    ) -> tuple[list[Hunk], str]:
        """HEAD is known to show it. Returns the hunks that it takes beside those `applied`, and
        why they may not be the fewest."""
        among = [hunk for hunk in self._patch.hunks if hunk not in applied]
        answers: dict[frozenset[Hunk], bool] = {frozenset(self._patch.hunks): True}

        def answer(selection: Sequence[Hunk]) -> bool:
            hunks = frozenset(self._patch.completed([*applied, *selection]))
            if hunks not in answers and not self.exhausted and self._patch.parses_with(hunks):
                answers[hunks] = shows(self.applied(hunks))
            return answers.get(hunks, False)

        def ask(selections: list[list[Hunk]]) -> list[bool]:
            with ThreadPoolExecutor(len(selections)) as threads:
                try:
                    found = list(threads.map(answer, selections))
                except BaseException:
                    self._copies_left = 0
                    self.close()
                    raise
            # The search for the next cause starts from the smallest copy that shows this one.
            smallest = min((hunks for hunks, yes in answers.items() if yes), key=len)
            self.close(keep=[applied, smallest])
            return found

        # A try that an earlier one makes needless still costs the core of its import.
        at_once = min(self._head.room(), cores(), _MOST_AT_ONCE)
        for suspects in ([hunk for hunk in among if hunk in likely], among):
            if len(suspects) > MOST_SUSPECTS:
                return [], f"{len(suspects)} hunks are too many; `lossgap bisect` finds the commit"
            if suspects and answer(kept := minimise(suspects, ask, at_once=at_once)):
                doubt = "the copies ran out, so fewer hunks may do" * (
                    self.exhausted and len(kept) > 1
                )
                return [hunk for hunk in self._patch.completed(kept) if hunk in among], doubt
        return [], "the copies ran out"

    def culprit(self, hunk: Hunk, job: str) -> Culprit:
        function, text = self._patch.scope(hunk), self._patch.text(hunk)
        return Culprit(
            file=hunk.file, lines=list(hunk.lines), function=function, text=text, job=job
        )

    def _copy(self, hunks: Collection[Hunk]) -> Target:
        base = self._patch.base.target
        root = Path(tempfile.mkdtemp(prefix="copy-", dir=self._head.folder))
        shutil.copytree(
            base.root / "megatron",
            root / "megatron",
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copyfile,
            ignore_dangling_symlinks=True,
        )
        for path, content in self._patch.files_with(hunks).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).unlink(missing_ok=True)
            if content is not None:
                (root / path).write_bytes(content)
        identity, sources = read_sources(root)
        label = f"BASE with {len(hunks)} of {len(self._patch.hunks)} hunks"
        return dataclasses.replace(
            base, form="commit", root=root, label=label, identity=identity, sources=sources
        )
