"""How many of the silent bugs that Megatron-LM fixed does the hunt find?

    python benchmarks/hunt_history.py ../Megatron-LM --out out/history

The hunt runs on each fix's parent, with the built-in factors and no hint. The bug counts as found
only if a confirmed finding holds on the fix.

An old commit also has the bugs that were fixed later, and the whole hunt would spend most of its
time on those. So it takes two shortcuts, neither of which can point it to the bug:

- It avoids the known findings without trying them.
- Where a case fails, it first tries the `suspects` of hunt_history.yaml, and the causes that it met
  on other commits. One that also fails on the fix is avoided from then on.

With a higher `--cases`, a hunt that has missed its bug goes on.
"""

import argparse
import json
import math
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import msgspec
from lossgap.errors import CannotRun
from lossgap.files import write_atomically
from lossgap.hunt.explaining import Event, Explainer
from lossgap.hunt.factors import load_factors
from lossgap.hunt.hunting import Hunt
from lossgap.hunt.trials import Trials
from lossgap.jobs.yamlfile import read_mapping
from lossgap.launch.session import Session
from lossgap.report import hunt_files, hunt_text
from lossgap.report.tables import table_text
from lossgap.targets.resolving import resolve_target

HERE = Path(__file__).resolve().parent
HISTORY = read_mapping(HERE / "hunt_history.yaml")


class HastyHunt(Hunt):
    def _check_known(self):
        for known in self.space.factors.known:
            self._leave_out(known)

    def _unmeasured(self):
        return ()


class OneBugOnly(Explainer):
    """Spends as little as it can on whatever still fails on the fix."""

    def __init__(self, hunt, on_the_fix, causes_file):
        super().__init__(hunt.space, hunt.trials, width=1)
        self.space, self.on_the_fix, self.causes_file = hunt.space, on_the_fix, causes_file

    def explain(self, entry, outcome):
        space, case = self.space, outcome.failing_part(entry.case)
        guilty = []
        for names in (*HISTORY["suspects"], *self.causes_met()):
            levels = [set(space.factors.named(name)) for name in names]
            if all(case & options for options in levels):
                part = space.supplied_from(case, case & set().union(*levels))
                if self.on_the_fix.screen_for(outcome, part).kind != "held":
                    if outcome.oracle == "layout":
                        space.avoided += map(frozenset, product(*levels))
                    guilty.append(part)
        if guilty:
            return Event(entry.number, entry.case, outcome.kind, (*guilty,), oracle=outcome.oracle)
        shrunk = super().explain(entry, outcome)
        if shrunk.cause and not shrunk.finding and sorted(shrunk.cause) not in self.causes_met():
            causes = [*self.causes_met(), sorted(shrunk.cause)]
            write_atomically(self.causes_file, json.dumps(causes))
        return shrunk

    def causes_met(self):
        return json.loads(self.causes_file.read_text()) if self.causes_file.exists() else []

    def confirmed(self, cause, outcome, number):
        fixed = self.on_the_fix.screen(cause, oracle=outcome.oracle).kind == "held"
        return super().confirmed(cause, outcome, number) if fixed else None


def measure(bug, options):
    factors = load_factors()
    factors.job = msgspec.structs.replace(factors.job, timeout=25.0)
    folder = options.out / bug["fix"]
    parent, fix = (resolve_target(f"{options.repository}@{bug['fix']}{up}") for up in ("^", ""))
    with Session(parent, options.device) as before, Session(fix, options.device) as after:
        limits = {"seconds": math.inf, "most_ranks": 4, "folder": folder}
        hunt = HastyHunt(before, factors, seed=options.seed, **limits)
        on_the_fix = Trials(after, hunt.space, math.inf)
        hunt.explainer = OneBugOnly(hunt, on_the_fix, options.out / "causes.json")
        for event in hunt.run(options.cases):
            what = hunt_text.case_text(hunt, event.cause or event.case)
            kind = f"{event.kind}, being shrunk" if event.shrinking else event.kind
            print(f"{bug['upstream']} case {event.number} {kind}: {what}", file=sys.stderr)
            if event.finding:
                hunt_files.write_finding(hunt, event.finding, folder)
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
    parser.add_argument("--cases", type=int, default=300, help="give up after so many")
    parser.add_argument("--seed", type=int, default=2)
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
