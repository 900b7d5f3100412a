"""False alarms and the smallest faults in bf16 or FP8, by the whole judgement of a scenario.

    python benchmarks/low_precision.py out/low-precision.jsonl

For each model and seed the job trains in eight layouts, and each two of them are a clean pair. The
pairs share runs, so they are not independent: the table gives the groups too. Pairs with the same
bits do not count. The band is measured once in a group, on one rank.

The limits in verdicts/tensors/scales.py were drawn from the seeds 1 and 2; this begins at 101.
Faults of the sizes that lossgap aims for are planted in the first group of each model.
The runs are those of a hunt's screening, and must have the usual bits in that group.
"""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from error_rates import Case, Record, Results
from lossgap.differential.judging import Policy, Side, judge
from lossgap.files import make_folder
from lossgap.jobs.loading import base_job, vary
from lossgap.jobs.schema import Job
from lossgap.launch.machine import choose_device
from lossgap.launch.runs import Run, train
from lossgap.launch.session import Session
from lossgap.report.tables import table_text
from lossgap.targets.resolving import resolve_target

FIRST_SEED = 101
_STEPS = 3
_GROUPS_AT_ONCE = 3
_PRECISIONS = {
    "bf16": {"bf16": True},
    "fp8": {"bf16": True, "fp8-format": "hybrid", "fp8-recipe": "tensorwise"},
}
# One tensor's gradient, all gradients, and the learning rate.
_SIZES = {"bf16": ("2e-2", "5e-3", "1e-4"), "fp8": ("15e-2", "3e-2", "1e-4")}
_TENSORS = {
    "dense": ("final_layernorm", "layers-0-self_attention-linear_proj", "word_embeddings"),
    "moe": ("layers-1-mlp-router", "layers-0-mlp-router", "layers-1-self_attention-linear_proj"),
}
_SPLIT = {"tensor-model-parallel-size": 2, "sequence-parallel": True}


def layouts(model: str, job: Job) -> dict[str, Job]:
    def on(ranks: int, flags: dict[str, object]) -> Job:
        return vary(job, ranks=ranks, flags=flags)

    own = (
        {"expert-tensor-parallel-size": 2} if model == "moe" else {"tensor-model-parallel-size": 2}
    )
    return {
        "one rank": job,
        "data": on(2, {"use-distributed-optimizer": True}),
        "tensor and sequence": on(2, _SPLIT),
        "microbatch of 8": on(1, {"micro-batch-size": 8}),
        "microbatch of 4, per token": on(
            1, {"micro-batch-size": 4, "calculate-per-token-loss": True}
        ),
        "summed in bf16": on(1, {"grad-reduce-in-bf16": True}),
        "context": on(2, {"context-parallel-size": 2}),
        "tensor": on(2, own),
    }


def clean_pairs(jobs: dict[str, Job]) -> Iterator[tuple[Case, Job]]:
    for first, second in itertools.combinations(jobs, 2):
        yield Case("clean", f"{second} / {first}", Run(jobs[second], quick=True)), jobs[first]


def faulty_pairs(model: str, precision: str, jobs: dict[str, Job]) -> Iterator[tuple[Case, Job]]:
    one, every, rate = _SIZES[precision]
    faults = {f"gradient@{one}@{tensor}": "one gradient" for tensor in _TENSORS[model]}
    faults |= {f"gradient@{every}": "all gradients", f"rate@{rate}": "learning rate"}
    here = (str(Path(__file__).resolve().parent),)
    # The layout that rounds least differently, and the one that rounds most differently.
    for layout, (fault, kind) in itertools.product(("data", "tensor and sequence"), faults.items()):
        run = Run(vary(jobs[layout], advice=[f"planted_faults:{fault}"]), paths=here, quick=True)
        size = float(fault.split("@")[1])
        yield Case(kind, f"{layout}: {fault}", run, size), jobs["one rank"]


def check_quick(session: Session, job: Job) -> None:
    usual, quick = (train(session, Run(job, quick=quick)) for quick in (False, True))
    assert usual.steps == quick.steps, f"a quick run has other bits: {quick.failure or job.flags}"


def measure(
    session: Session, results: Results, model: str, seed: int, options: argparse.Namespace
) -> None:
    precision = options.precision
    job = vary(base_job(f"tiny-{model}"), seed=seed, steps=_STEPS, flags=_PRECISIONS[precision])
    group = {"device": session.device, "setup": f"{model}-{precision}", "seed": seed}
    jobs = layouts(model, job)
    pairs = list(clean_pairs(dict(list(jobs.items())[: options.layouts])))
    pairs += faulty_pairs(model, precision, jobs) if seed == FIRST_SEED else ()
    if not (pairs := [pair for pair in pairs if not results.has(group, pair[0])]):
        return
    if seed == FIRST_SEED:
        session.each(lambda each: check_quick(session, each), [*jobs.values()][: options.layouts])
    policy = Policy(noise=Side(session, Run(job, quick=True)).noise())

    def decide(pair: tuple[Case, Job]) -> None:
        case, reference = pair
        sides = (Side(session, run) for run in (case.run, Run(reference, quick=True)))
        found = judge(*sides, policy).comparison
        first = next(iter(found.differences), None)
        results.add(
            group
            | {"kind": case.kind, "variant": case.variant, "size": case.size}
            | {"verdict": found.verdict, "tensor": found.first_tensor, "step": found.first_step}
            | {"note": first.note if first else str(found.failure or found.reason)}
            | {"sensitivity": {k: v for k, v in found.sensitivity.items() if k.endswith("scale")}}
        )

    session.each(decide, pairs)


def summary(records: Sequence[Record]) -> str:
    rows = []
    for key in sorted({(r["device"], r["setup"], r["kind"], r["size"] or 0) for r in records}):
        alike = [r for r in records if (r["device"], r["setup"], r["kind"], r["size"] or 0) == key]
        # A crash is neither an alarm nor a catch.
        pairs = [r for r in alike if r["verdict"] != "crashed"]
        pairs = [r for r in pairs if r["size"] or r["verdict"] != "identical"]
        alarms = sum(r["verdict"] not in ("identical", "within-noise") for r in pairs)
        counts = (len({r["seed"] for r in pairs}), len(pairs), alarms, len(alike) - len(pairs))
        rows.append([*key[:3], f"{key[3]:.2%}" if key[3] else "-", *map(str, counts)])
    header = ["Device", "Job", "Pair", "Fault", "Groups", "Pairs", "Alarms", "Left out"]
    return table_text(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--precision", choices=list(_PRECISIONS), default="bf16")
    parser.add_argument("--models", nargs="+", choices=list(_TENSORS), default=list(_TENSORS))
    parser.add_argument("--seeds", type=int, default=6, help="0 only prints the table")
    parser.add_argument("--layouts", type=int, default=8, help="only the first so many")
    parser.add_argument("--target")
    parser.add_argument("--device")
    options = parser.parse_args()
    make_folder(options.results.parent)
    results = Results(options.results)
    if options.seeds:
        with Session(resolve_target(options.target), choose_device(options.device)) as session:
            seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
            groups = [(model, seed) for seed in seeds for model in options.models]
            with ThreadPoolExecutor(_GROUPS_AT_ONCE) as threads:
                list(threads.map(lambda each: measure(session, results, *each, options), groups))
    print(summary(results.records))


if __name__ == "__main__":
    main()
