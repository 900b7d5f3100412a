"""What does `lossgap diff` say about Megatron-LM's own commits?

    python benchmarks/diff_history.py ../Megatron-LM commits --out out/diff
    python benchmarks/diff_history.py ../Megatron-LM fixes --out out/diff

Each commit is compared with its parent by the command itself, with its defaults and no hint. A
commit's result is written as it ends, so the same command goes on where it stopped.

`commits`: the 100 commits of main up to d98e8a64dd that touch megatron/core, oldest first, so
that BASE is mostly stored. Every result that fails (changed, mended or crashed) is to be read
against the commit's diff.

`fixes`: those of hunt_history.yaml that need nothing but a CPU, newest first. One counts as flagged
if the diff fails and names some of its hunks. One on which no job trains is not runnable; any other
is a miss.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from lossgap.files import write_atomically
from lossgap.jobs.yamlfile import read_mapping
from lossgap.report.tables import table_text
from lossgap.targets.commits import git

NEWEST, COUNT = "d98e8a64dd", 100
FAILING = ("changed", "mended", "crashed")


def log(repository, *arguments):
    listing = git(repository, "log", "--abbrev=10", "--format=%h %s", *arguments).decode()
    return [line.split(" ", 1) for line in listing.splitlines()]


def commits(options):
    last = ("--first-parent", "--reverse", f"-{COUNT}", NEWEST)
    return log(options.repository, *last, "--", "megatron/core")


def fixes(options):
    history = read_mapping(Path(__file__).with_name("hunt_history.yaml"))
    chosen = [bug["fix"] for bug in history["bugs"] + history["more_bugs"] if "needs" not in bug]
    return log(options.repository, "--no-walk=sorted", *chosen)


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(repository, commit):
    targets = (f"{repository}@{commit}^", f"{repository}@{commit}")
    command = [sys.executable, "-m", "lossgap", "diff", *targets, "--device=cpu", "--json"]
    began, spent = time.monotonic(), cpu_seconds()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = {"seconds": time.monotonic() - began, "cpu_seconds": cpu_seconds() - spent}
    if done.stdout:
        return json.loads(done.stdout) | seconds
    verdict = "not runnable" if done.returncode == 125 else f"error {done.returncode}"
    return {"verdict": verdict, "error": done.stderr[-3000:]} | seconds


def row_of(commit, subject, result):
    places = (
        f"{Path(c['file']).name}:{min(c['lines'], default=0)}" for c in result.get("culprits", ())
    )
    executed = f"{result.get('executed_lines', 0)}/{result.get('changed_lines', 0)}"
    seconds = f"{result['cpu_seconds']:.0f}"
    return [commit, subject[:60], result["verdict"], executed, seconds, " ".join(places)]


def summary(results, planned):
    counts = Counter(result["verdict"] for result in results)
    executed, changed = (
        sum(result.get(key, 0) for result in results) for key in ("executed_lines", "changed_lines")
    )
    flagged = sum(result["verdict"] in FAILING and bool(result["culprits"]) for result in results)
    cpu, wall = (statistics.median(r[key] for r in results) for key in ("cpu_seconds", "seconds"))
    return (
        f"{len(results)} of {planned} measured: "
        + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        + f"\n{flagged} flagged with a hunk; {executed} of {changed} changed lines executed"
        + f"\nmedian {cpu:.0f} CPU seconds, {wall:.0f} s of wall time"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", type=Path, help="a clone of Megatron-LM, with its dev branch")
    parser.add_argument("set", choices=("commits", "fixes"))
    parser.add_argument("--out", type=Path, default=Path("out/diff"))
    parser.add_argument("--most", type=int, default=COUNT, help="measure only so many more")
    options = parser.parse_args()

    planned = (commits if options.set == "commits" else fixes)(options)
    rows, results = [], []
    for commit, subject in planned:
        file = options.out / f"{commit}.json"
        if not file.exists() and options.most > 0:
            options.most -= 1
            write_atomically(file, json.dumps(measure(options.repository, commit)))
        if file.exists():
            results.append(json.loads(file.read_text()))
            rows.append(row_of(commit, subject, results[-1]))
    print(table_text(["Commit", "Subject", "Verdict", "Executed", "CPU s", "Hunks"], rows))
    print(summary(results, len(planned)) if results else "nothing measured")


if __name__ == "__main__":
    main()
