"""How many of the silent bugs that Megatron-LM fixed does the hunt find?

    python benchmarks/hunt_history.py ../Megatron-LM --out out/history

The hunt runs on each fix's parent, with the built-in factors and no hint. Each finding is then run
on the fix, and the bug counts as found only if one of them holds there. Commits before 2026 import
`six` and `regex`.

An old commit also has the bugs that were fixed later, and shrinking each again would take most of
the time. So a hunt avoids what failed on newer commits, and what hunt_known.yaml lists for the
newest release. Those have the fix, and so cannot point to its bug.
"""

import argparse
import json
import math
import sys
from collections import Counter
from pathlib import Path

import msgspec
from lossgap.errors import CannotRun
from lossgap.files import write_atomically
from lossgap.hunt.factors import load_factors
from lossgap.hunt.hunting import Hunt
from lossgap.hunt.trials import Trials
from lossgap.jobs.yamlfile import read_mapping
from lossgap.launch.session import Session
from lossgap.report import hunt_files, hunt_text
from lossgap.report.tables import table_text
from lossgap.targets.resolving import resolve_target

HERE = Path(__file__).resolve().parent
# Only the first cases' causes reach older commits, so raising --cases goes on with the same hunts.
HANDED_ON = 25


def measure(bug, options, avoided):
    factors = load_factors([HERE / "hunt_known.yaml"])
    factors.job = msgspec.structs.replace(factors.job, advice=("hunt_history_shims:ADVICE",))
    folder = options.out / bug["fix"]
    parent, fix = (resolve_target(f"{options.repository}@{bug['fix']}{up}") for up in ("^", ""))
    with Session(parent, options.device) as before, Session(fix, options.device) as after:
        hunt = Hunt(before, factors, folder, seed=options.seed, seconds=math.inf, most_ranks=4)
        on_the_fix = Trials(after, hunt.space, folder / "on-the-fix", math.inf)
        for cause in avoided:
            if set(cause) <= set(hunt.space.levels):
                hunt.space.avoid(frozenset(cause))
        result = {"result": "missed"}
        for event in hunt.run(options.cases):
            print(bug["upstream"], hunt_text.event_line(hunt, event), file=sys.stderr)
            if event.finding:
                hunt_files.write_finding(hunt, event.finding, folder)
                if on_the_fix.screen(event.cause).kind == "held":
                    result = {"result": "found", "as": hunt_text.case_text(hunt, event.cause)}
                    break
        causes = [
            hunt.space.ordered(event.cause) for event in hunt.events[:HANDED_ON] if event.cause
        ]
        return result | {"cases": len(hunt.events), "causes": causes}


def result_of(bug, options, avoided):
    file = options.out / f"{bug['fix']}.json"
    if "needs" in bug and options.device == "cpu":
        return {"result": "not runnable", "as": f"needs {bug['needs']}"}
    result = json.loads(file.read_text()) if file.exists() else {"result": "not yet run"}
    unfinished = result["result"] in ("not yet run", "missed")
    chosen = options.only is None or bug["fix"] in options.only
    if chosen and unfinished and result.get("cases", 0) < options.cases:
        try:
            result = measure(bug, options, avoided)
        except CannotRun as error:
            result = {"result": "not runnable", "as": str(error).strip().splitlines()[-1]}
        write_atomically(file, json.dumps(result))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", help="a clone of Megatron-LM, with its dev branch")
    parser.add_argument("--out", type=Path, default=Path("out/history"))
    parser.add_argument("--cases", type=int, default=60, help="give up after so many")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="*", metavar="FIX", help="run no other bug")
    options = parser.parse_args()

    avoided = []
    rows = []
    # The list is newest first.
    for bug in read_mapping(HERE / "hunt_history.yaml")["bugs"]:
        result = result_of(bug, options, avoided)
        avoided += result.get("causes", [])
        facts = (str(result.get(key, "")) for key in ("result", "cases", "as"))
        rows.append([bug["upstream"], bug["fix"], bug["summary"], *facts])
    print(table_text(["Upstream", "Fix", "Bug", "Result", "Cases", "As"], rows))
    print(", ".join(f"{n} {result}" for result, n in Counter(row[3] for row in rows).items()))


if __name__ == "__main__":
    main()
