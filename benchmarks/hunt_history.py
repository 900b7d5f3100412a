"""How many of the silent bugs that Megatron-LM fixed does the hunt find?

    python benchmarks/hunt_history.py ../Megatron-LM --out out/history

The hunt runs on each fix's parent, with the built-in factors and no hint. The bug counts as found
only if a confirmed finding holds on the fix.

An old commit also has the bugs that were fixed later, and the whole hunt would spend most of its
time on those. So it takes shortcuts, none of which can point it to the bug:

- It avoids the known findings without trying them.
- It avoids the faults that it met on commits that have the fix, as these cannot be the bug. So the
  newest bug goes first.
- Where a case fails on the fix too, it first tries the faults that it met elsewhere, and soon gives
  up shrinking.

With a higher `--cases`, a hunt that has missed its bug goes on.
"""

import argparse
import json
import math
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import compress, count
from pathlib import Path

from lossgap.errors import CannotRun
from lossgap.files import write_atomically
from lossgap.hunt.explaining import Event, Explainer
from lossgap.hunt.factors import load_factors
from lossgap.hunt.hunting import Hunt
from lossgap.hunt.shrinking import Asker, shrink
from lossgap.hunt.trials import Trials
from lossgap.jobs.yamlfile import read_mapping
from lossgap.launch.session import Session
from lossgap.report import hunt_files, hunt_text
from lossgap.report.tables import table_text
from lossgap.targets.commits import git
from lossgap.targets.resolving import resolve_target
from msgspec.structs import replace

HERE = Path(__file__).resolve().parent
HISTORY = read_mapping(HERE / "hunt_history.yaml")
# To shrink a fault that is not the bug. A cause that takes more seldom comes back.
MOST_TRIES = 14


class OtherFaults:
    """The causes that failed, by commit. Several commands may share the folder."""

    def __init__(self, options, fix):
        self.folder, self.repository, self.fix = options.out / "faults", options.repository, fix

    def add(self, cause, commit=None):
        commit = commit or self.fix
        causes = dict.fromkeys([*self.on(commit), cause])
        write_atomically(self.folder / commit, json.dumps([sorted(each) for each in causes]))

    def on(self, commit):
        file = self.folder / commit
        return [*map(frozenset, json.loads(file.read_text()))] if file.exists() else []

    def anywhere(self):
        return {cause for commit in self._commits() for cause in self.on(commit)}

    def beside_the_fix(self):
        later = (commit for commit in self._commits() if self._has_the_fix(commit))
        return [*dict.fromkeys(cause for commit in later for cause in self.on(commit))]

    def _commits(self):
        return sorted(file.name for file in self.folder.glob("[!.]*"))

    def _has_the_fix(self, commit):
        return not git(Path(self.repository), "rev-list", "-1", self.fix, f"^{commit}")


class HastyHunt(Hunt):
    def prepare(self, on_the_fix, faults):
        self.explainer = OneBugOnly(self, on_the_fix, faults)
        usable = [cause for cause in faults.beside_the_fix() if cause <= {*self.space.levels}]
        # A small cause rules out many cases, and its fault may be younger than this commit.
        small = [cause for cause in usable if len(cause) <= 2]
        holding = on_the_fix.each(lambda cause: on_the_fix.examine(cause).kind == "held", small)
        healthy = {*compress(small, holding)}
        for cause in usable:
            if cause not in healthy:
                self.space.avoid(cause)

    @contextmanager
    def drawing_nothing(self):
        usual, self._at_once = self._at_once, 0
        try:
            yield
        finally:
            self._at_once = usual

    def _check_known(self):
        for known in self.space.factors.known:
            self._leave_out(known)

    def _unmeasured(self):
        return ()


class OneBugOnly(Explainer):
    """Spends as little as it can on whatever still fails on the fix."""

    def __init__(self, hunt, on_the_fix, faults):
        super().__init__(hunt.space, hunt.trials, width=1)
        self.hunt, self.on_the_fix, self.faults = hunt, on_the_fix, faults
        # Held while a case is shrunk that the fix mends. All other work is then likely in vain.
        self.right_of_way = threading.Lock()
        self.leading = None

    def explain(self, entry, outcome):
        tries = count()

        def fails_on_the_fix(part):
            self._give_way()
            return self.on_the_fix.screen_for(outcome, part).kind != "held"

        def fails(part):
            if next(tries) == MOST_TRIES:
                raise TimeoutError
            return self._fails_like(outcome, part)

        case = outcome.failing_part(entry.case)
        event = partial(Event, entry.number, entry.case, outcome.kind, oracle=outcome.oracle)
        if fails_on_the_fix(case):
            try:
                guess = next(filter(fails_on_the_fix, self._guesses(case)), None)
                case = guess or shrink(self._space, case, Asker(fails))
            except TimeoutError:
                return event()
            if fails_on_the_fix(case):
                self.faults.add(case)
                return event((case,))
        with self.right_of_way, self.hunt.drawing_nothing():
            self.leading = replace(outcome, part=case)
            return super().explain(entry, self.leading)

    def _guesses(self, case):
        met = sorted(self.faults.anywhere(), key=lambda cause: (len(cause), sorted(cause)))
        # One that was met at several levels of its factors may well be back at others.
        alike = Counter(map(self._space.factors_of, met))
        recurring = (cause for cause in met if alike[self._space.factors_of(cause)] > 1)
        return dict.fromkeys(
            [*filter(case.issuperset, met), *self._at_these_levels(recurring, case)]
        )

    def confirmed(self, cause, outcome, number):
        fixed = self.on_the_fix.screen(cause, oracle=outcome.oracle).kind == "held"
        return super().confirmed(cause, outcome, number) if fixed else None

    def _fails_like(self, outcome, case):
        if outcome is not self.leading:
            self._give_way()
        return super()._fails_like(outcome, case)

    def _give_way(self):
        with self.right_of_way:
            pass


def measure(bug, options):
    factors = load_factors()
    factors.job = replace(factors.job, timeout=25.0)
    folder = options.out / bug["fix"]
    parent, fix = (resolve_target(f"{options.repository}@{bug['fix']}{up}") for up in ("^", ""))
    with Session(parent, options.device) as before, Session(fix, options.device) as after:
        limits = {"seconds": math.inf, "most_ranks": 4, "folder": folder}
        hunt = HastyHunt(before, factors, seed=options.seed, **limits)
        faults = OtherFaults(options, bug["fix"])
        hunt.prepare(Trials(after, hunt.space, math.inf), faults)
        for event in hunt.run(options.cases):
            what = hunt_text.case_text(hunt, event.cause or event.case)
            kind = f"{event.kind}, being shrunk" if event.shrinking else event.kind
            print(f"{bug['upstream']} case {event.number} {kind}: {what}", file=sys.stderr)
            if event.finding:
                hunt_files.write_finding(hunt, event.finding, folder)
                faults.add(event.finding.case, f"{bug['fix']}^")
                # The hunt would wait for its other cases.
                before.stop()
                after.stop()
                return {"result": "found", "as": what, "cases": event.number}
        return {"result": "missed", "cases": len(hunt.events)}


def result_of(bug, options):
    file = options.out / f"{bug['fix']}.json"
    if "needs" in bug and options.device == "cpu":
        return {"result": "not runnable", "as": f"needs {bug['needs']}"}
    result = json.loads(file.read_text()) if file.exists() else {"result": "not yet run"}
    unfinished = result["result"] in ("not yet run", "missed")
    chosen = options.only is None or bug["fix"] in options.only
    if chosen and unfinished and result.get("cases", 0) < options.cases:
        try:
            result = measure(bug, options)
        except CannotRun as error:
            result = {"result": "not runnable", "as": str(error).strip().splitlines()[-1]}
        write_atomically(file, json.dumps(result))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", help="a clone of Megatron-LM, with its dev branch")
    parser.add_argument("--list", choices=("bugs", "more_bugs", "gpu_bugs"), default="bugs")
    parser.add_argument("--out", type=Path, default=Path("out/history"))
    parser.add_argument("--cases", type=int, default=60, help="give up after so many")
    parser.add_argument("--seed", type=int, default=4)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="*", metavar="FIX", help="run no other bug")
    options = parser.parse_args()

    rows = []
    for bug in HISTORY[options.list]:
        result = result_of(bug, options)
        facts = (str(result.get(key, "")) for key in ("result", "cases", "as"))
        rows.append([bug["upstream"], bug["fix"], bug["summary"], *facts])
    print(table_text(["Upstream", "Fix", "Bug", "Result", "Cases", "As"], rows))
    print(", ".join(f"{n} {result}" for result, n in Counter(row[3] for row in rows).items()))


if __name__ == "__main__":
    main()
