"""Does each scenario in scenarios/history show its symptom before its fix, and hold after it?

python benchmarks/history_scenarios.py ../Megatron-LM [SCENARIO ...]
"""

import argparse
import dataclasses
import sys
from pathlib import Path

from lossgap.jobs.loading import vary
from lossgap.jobs.yamlfile import read_mapping
from lossgap.launch.session import Session
from lossgap.report.terminal import one_line
from lossgap.scenarios.arms import Arms
from lossgap.scenarios.loading import find_scenarios
from lossgap.targets.resolving import resolve_target

HERE = Path(__file__).resolve().parent


def against_reference(scenario, target, out):
    job, reference = (
        vary(side, advice=(*side.advice, "hunt_history_shims:ADVICE"))
        for side in (scenario.job, scenario.reference)
    )
    # Advice is looked for beside the scenario.
    shimmed = dataclasses.replace(scenario, job=job, reference=reference, path=HERE / "old.yaml")
    with Session(resolve_target(target), "cpu", folder=out) as session:
        return Arms(session, shimmed).judge({}, "as it is", healthy={}).comparison


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", help="a clone of Megatron-LM, with its dev branch")
    parser.add_argument("scenarios", nargs="*", help="default: all")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    wrong = 0
    for bug in read_mapping(HERE / "hunt_history.yaml")["bugs"]:
        name = bug.get("scenario")
        if name and name in (options.scenarios or [name]):
            (scenario,) = find_scenarios([name])
            targets = (f"{options.repository}@{bug['fix']}{up}" for up in ("^", ""))
            before, after = (against_reference(scenario, t, options.out) for t in targets)
            right = scenario.symptom.shown_by(before) and after.verdict.holds
            wrong += not right
            print(f"{name}: {'as declared' if right else 'NOT as declared'}")
            print(f"  before: {one_line(before)}\n  after:  {one_line(after)}", flush=True)
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
