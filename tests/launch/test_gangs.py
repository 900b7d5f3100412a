"""Ranks that are kept for the next task give what new ones give, and never outstay a session."""

import itertools

import psutil
import pytest
from harness_support import SUPPORT
from lossgap.jobs.loading import base_job, vary
from lossgap.launch.protocol import Task
from lossgap.launch.runs import Run, train, training_task
from lossgap.launch.session import Session

_REPEATS = itertools.count(1)
_MOE = vary(base_job("hunt-moe"), ranks=2, flags={"hidden-dropout": 0.1})
SPLIT = vary(_MOE, flags={"tensor-model-parallel-size": 2, "sequence-parallel": True})
OTHER = vary(
    _MOE,
    groups="own",
    flags={
        "bf16": True,
        "expert-model-parallel-size": 2,
        "moe-router-load-balancing-type": "global_aux_loss",
        "moe-aux-loss-coeff": 0.1,
    },
)
PIPELINED = vary(
    _MOE,
    flags={
        "num-layers": 4,
        "micro-batch-size": 1,
        "pipeline-model-parallel-size": 2,
        "num-virtual-stages-per-pipeline-rank": 2,
    },
)
OVERLAPPED = vary(
    _MOE,
    flags=dict.fromkeys(
        ("use-distributed-optimizer", "overlap-grad-reduce", "overlap-param-gather"), True
    ),
)
SHARDED = vary(
    _MOE,
    flags={
        "use-megatron-fsdp": True,
        "use-distributed-optimizer": True,
        "ckpt-format": "fsdp_dtensor",
        "data-parallel-sharding-strategy": "optim_grads_params",
    },
)


def execute(session, function, ranks=1, reuse=True, env=None):
    task = Task(
        call=f"leaking:{function}",
        paths=(str(SUPPORT),),
        ranks=ranks,
        repeat=next(_REPEATS),
        reuse_ranks=reuse,
        env=env or {},
    )
    return session.execute(task, function)


def value(session, function):
    result = execute(session, function)
    assert not result.failure, result.failure.details
    return result.reports[0].value


def pids(session, ranks=1, reuse=True):
    return [each.value["process"] for each in execute(session, "whereabouts", ranks, reuse).reports]


def check_same_bits(session):
    jobs = [SPLIT, OTHER, PIPELINED]
    usual = session.each(lambda job: train(session, Run(job)).steps, jobs)
    assert all(len(steps) == _MOE.steps for steps in usual)
    for job, steps in [*zip(jobs, usual, strict=True), (SPLIT, usual[0])]:
        assert train(session, Run(job, quick=True, repeat=next(_REPEATS))).steps == steps


def test_a_quick_run_has_the_usual_bits_after_another_job(lossgap_session):
    check_same_bits(lossgap_session)


@pytest.mark.gpu
def test_it_has_them_on_a_gpu_too(lossgap_gpu_session):
    check_same_bits(lossgap_gpu_session)


@pytest.mark.parametrize("littering", ["look_and_litter", "litter_deeply"])
def test_what_a_task_leaves_behind_is_put_back(lossgap_session, littering):
    before = pids(lossgap_session)
    for _ in range(3):
        # Every job sets the seed itself.
        assert {name for name, left in value(lossgap_session, littering).items() if left} <= {
            "seed"
        }
    assert pids(lossgap_session) == before


def test_each_task_has_its_own_variables(lossgap_session):
    own = {"CUDA_DEVICE_MAX_CONNECTIONS": "8", "NVTE_APPLY_QK_LAYER_SCALING": "1"}
    with Session(lossgap_session.target, "cpu") as session:
        results = [execute(session, "variables", env=env) for env in (own, {}, own)]
    first, plain, last = (result.reports[0].value for result in results)
    assert first == last == [*own.values(), plain[-1]]
    assert plain[:2] == ["1", None]


def test_only_a_task_that_asks_for_them_gets_earlier_ranks(lossgap_session):
    kept = pids(lossgap_session, 2)
    assert not set(kept) & set(pids(lossgap_session, 2, reuse=False))
    assert pids(lossgap_session, 2) == kept


def test_a_crash_ends_the_ranks_and_the_next_task_gets_new_ones(lossgap_session):
    kept = pids(lossgap_session, 2)
    assert execute(lossgap_session, "crash", 2).failure.error == "ArithmeticError"
    assert not any(map(psutil.pid_exists, kept))
    assert not set(kept) & set(pids(lossgap_session, 2))


def test_a_rank_that_dies_as_it_waits_fails_no_task(lossgap_session):
    kept = [psutil.Process(pid) for pid in pids(lossgap_session, 2)]
    kept[0].kill()
    assert not psutil.wait_procs(kept, timeout=30)[1]
    assert len(pids(lossgap_session, 2)) == 2


def test_waiting_ranks_end_with_their_session(lossgap_session):
    with Session(lossgap_session.target, "cpu") as session:
        kept = pids(session, 2)
        assert all(map(psutil.pid_exists, kept))
    assert not any(map(psutil.pid_exists, kept))


@pytest.mark.parametrize(
    ("flags", "reuses", "staged"),
    [
        ({}, True, True),
        ({"cuda-graph-impl": "local"}, True, True),
        ({"cuda-graph-impl": "local", "cuda-graph-scope": ["full_iteration"]}, True, False),
        ({"distributed-backend": "nccl"}, False, False),
    ],
)
def test_which_jobs_take_the_shortcuts(flags, reuses, staged):
    def shortcuts(quick):
        task = training_task(Run(vary(SPLIT, flags=flags), quick=quick), shared_gpu=True)
        return task.reuse_ranks, task.arguments["request"]["staged"]

    assert (shortcuts(True), shortcuts(False)) == ((reuses, staged), (False, False))


def test_a_fresh_quick_run_has_new_ranks_and_is_still_staged():
    task = training_task(Run(SPLIT, quick=True, fresh=True), shared_gpu=True)
    assert (task.reuse_ranks, task.arguments["request"]["staged"]) == (False, True)


def staged_steps(session, job):
    task = training_task(Run(job, quick=True, paths=(str(SUPPORT),)), shared_gpu=True)
    result = session.execute(task, "staged")
    assert not result.failure, result.failure.details
    return result.steps


@pytest.mark.parametrize("job", [SPLIT, OTHER, PIPELINED, OVERLAPPED, SHARDED])
def test_collectives_through_the_host_change_no_bit(lossgap_session, job):
    assert staged_steps(lossgap_session, job) == train(lossgap_session, Run(job)).steps


def test_every_kind_of_collective_is_staged_and_arrives_only_when_waited_for(lossgap_session):
    task = Task(call="staged_calls:arrivals", paths=(str(SUPPORT),), ranks=2)
    result = lossgap_session.execute(task, "arrivals")
    assert not result.failure, result.failure.details
    assert result.reports[1].value == {
        "sum": [[2, 2], [3, 3]],
        "min": [[2, 2], [1, 1]],
        "broadcast": [[2, 2], [1, 1]],
        "gather": [[2, 2], [1, 2]],
        "reduce and scatter": [[2, 2], [3, 3]],
        "all to all": [[2, 2], [1, 2]],
        "receive": [[2, 2], [1, 1]],
    }


def test_tensors_of_several_dtypes_are_gathered_in_one_call(lossgap_session):
    task = Task(call="staged_calls:gathered_together", paths=(str(SUPPORT),), ranks=2)
    result = lossgap_session.execute(task, "gathered")
    assert not result.failure, result.failure.details
    assert result.reports[0].value == [[1, 2], [0.5, 1.5]]


@pytest.mark.gpu
def test_side_streams_through_the_host_change_no_bit(lossgap_gpu_session):
    session = lossgap_gpu_session
    staged, usual = session.together(
        lambda: staged_steps(session, SHARDED), lambda: train(session, Run(SHARDED)).steps
    )
    assert staged == usual


@pytest.mark.gpu
def test_a_missing_wait_for_a_side_stream_shows(lossgap_gpu_session):
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
    task = Task(call="staged_calls:on_a_side_stream", paths=(str(SUPPORT),), ranks=2, env=env)
    result = lossgap_gpu_session.execute(task, "side stream")
    assert not result.failure, result.failure.details
    assert result.reports[0].value == [[1, 1], [2, 2]]
