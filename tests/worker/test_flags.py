"""A job's flags, under the names that an earlier release has for them."""

import argparse

import pytest
from lossgap.errors import CannotRun
from lossgap.jobs.schema import Job
from lossgap.worker.mcore.flags import command_line


def parsed(pattern, name):
    parser = argparse.ArgumentParser()
    for flag in ("train-iters", "seed", "num-layers", name):
        parser.add_argument(f"--{flag}")
    job = Job(flags={"hybrid-layer-pattern": pattern, "num-layers": None})
    return parser.parse_args(command_line(job, "cuda", parser))


def test_a_hybrids_pattern_takes_its_earlier_name_and_sets_the_depth():
    earlier, today = (parsed("M*M-", f"hybrid-{word}-pattern") for word in ("override", "layer"))
    assert (earlier.hybrid_override_pattern, earlier.num_layers) == ("M*M-", "4")
    assert (today.hybrid_layer_pattern, today.num_layers) == ("M*M-", None)


def test_a_pattern_with_stages_cannot_run_there():
    with pytest.raises(CannotRun, match="neither stages nor MTP"):
        parsed("M*|M-", "hybrid-override-pattern")
