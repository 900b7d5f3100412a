"""Cases a minute of `lossgap hunt`, beside those of an earlier lossgap.

    python benchmarks/hunt_speed.py [--against 98a34c3] [--minutes 4] [--seed 12] [--unknown]

Both run the command itself, one after the other: on the earlier one's factors and no others, with
one seed and one budget, and with nothing stored. Starting and shrinking are part of the time.
This one also has those of its known findings that these factors can form, unless `--unknown`.
A case counts once it is settled. Cases differ in size, so the pairs that held are given too.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from lossgap.hunt.factors import BUILTIN
from lossgap.jobs.yamlfile import read_mapping
from lossgap.report.tables import table_text
from lossgap.targets.commits import git
from lossgap.targets.model import PINNED_RELEASE
from lossgap.targets.resolving import resolve_target

ROOT = Path(__file__).resolve().parent.parent


def measure(tree, arguments):
    """The cases settled, the pairs that held, and the minutes."""
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(tree / "harness"), "LOSSGAP_STORE": f"{folder}/store"}
        command = [sys.executable, "-m", "lossgap", "hunt", "--json", *arguments]
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE)
        minutes = (time.monotonic() - began) / 60
    if not done.stdout:
        sys.exit(f"The hunt of {tree} ended with {done.returncode}.")
    coverage = json.loads(done.stdout)["coverage"]
    return len(coverage["cases"]), coverage["pairs"]["held"], minutes


def known_among(factors):
    """The built-in findings, under the names of an earlier file of factors."""
    builtin, groups = read_mapping(BUILTIN), factors["models"] | factors["variations"]
    names = {*groups, *(level for levels in groups.values() for level in levels)}
    earlier = {new: old for old, new in builtin["aliases"].items() if old in names}
    for known in builtin["known"]:
        keys = known.keys() & {"with", "without", "shown_with"}
        levels = {key: [earlier.get(name, name) for name in known[key]] for key in keys}
        if all(names.issuperset(each) for each in levels.values()):
            yield known | levels


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", default="98a34c3", help="a commit of lossgap")
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--seed", type=int, default=12)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--unknown", action="store_true", help="go without the known findings")
    options = parser.parse_args()

    # So that neither pays for the download.
    resolve_target(PINNED_RELEASE)
    with tempfile.TemporaryDirectory() as folder:
        earlier, factors = Path(folder), Path(folder, "factors.yaml")
        with tarfile.open(fileobj=io.BytesIO(git(ROOT, "archive", options.against))) as archive:
            archive.extractall(earlier, filter="data")
        text = (earlier / "harness/lossgap/hunt/factors.yaml").read_text()
        factors.write_text(f"{text}\nbuiltin: false\n")
        arguments = [f"--factors={factors}", f"--budget={options.minutes}m"]
        arguments += [f"--seed={options.seed}", f"--device={options.device}"]
        arguments += [f"--target={PINNED_RELEASE}"]
        results = {options.against: measure(earlier, arguments)}
        if not options.unknown:
            known = [*known_among(read_mapping(factors))]
            factors.write_text(f"{factors.read_text()}known: {json.dumps(known)}\n")
        results["now"] = measure(ROOT, arguments)
    rows = [
        [name, str(cases), str(pairs), f"{minutes:.1f}", f"{cases / minutes:.1f}"]
        for name, (cases, pairs, minutes) in results.items()
    ]
    print(table_text(["lossgap", "Cases", "Pairs held", "Minutes", "Cases a minute"], rows))
    before, now = (cases / minutes for cases, _, minutes in results.values())
    print(f"{now / before:.1f} times the cases a minute." if before else "No case to compare with.")


if __name__ == "__main__":
    main()
