"""A job, run by Megatron's own `pretrain`. We supply the data, the weights and the loss."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import msgspec
from megatron.training import get_args
from msgspec.structs import replace

from lossgap.errors import CannotRun, LossgapError
from lossgap.jobs.schema import Job
from lossgap.launch.protocol import TrainRequest
from lossgap.patching import Around, MissingAnchor, applying, named_advice
from lossgap.traces.schema import SSM_VECTORS, WEIGHTS_VERSION
from lossgap.traces.shards import notes_file
from lossgap.worker.inputs.weights import set_initial_weights
from lossgap.worker.invariants.initial import marking_new_memory
from lossgap.worker.mcore import fsdp, releases
from lossgap.worker.mcore.arguments import argument_advice
from lossgap.worker.mcore.checkpoint_args import with_checkpoint_args
from lossgap.worker.mcore.configs import config_values
from lossgap.worker.mcore.feeding import dataset_provider, forward_step
from lossgap.worker.mcore.layout import place_tensors
from lossgap.worker.mcore.own_groups import own_groups_advice
from lossgap.worker.mcore.recorder import Recorder
from lossgap.worker.mcore.submodules import Submodules
from lossgap.worker.process import context
from lossgap.worker.process.preloading import forget_tokenizers, without_transformers
from lossgap.worker.process.staging import staged_collectives
from lossgap.worker.record.pieces import Placed


def train_request(request: dict[str, Any]) -> dict[str, Any]:
    parsed = msgspec.convert(request, TrainRequest)
    job, shared = parsed.job, str(context.current().shared)
    if parsed.checkpoint:
        job = replace(job, flags=job.flags | {parsed.checkpoint: f"{shared}/checkpoint"})
    submodules = Submodules(parsed.submodules_at)
    staging = staged_collectives(graphed=job.graphed) if parsed.staged else nullcontext()
    with applying(submodules.advice()), staging:
        facts = train(
            job,
            perturbation=parsed.perturbation,
            weights_version=parsed.weights_version,
            checks=parsed.checks,
            initial=parsed.initial,
        )
    facts["crossings"] = submodules.crossings
    return facts | {"argv": [word.replace(shared, "...") for word in facts["argv"]]}


def train(
    job: Job,
    *,
    perturbation: int = 0,
    weights_version: int = WEIGHTS_VERSION,
    checks: bool = True,
    initial: bool = False,
) -> dict[str, Any]:
    me, job = context.current(), with_checkpoint_args(job)
    if "tokenizer-type" in job.flags:
        forget_tokenizers()
    notes = notes_file(me.folder, me.rank)
    recorder = Recorder(notes, job.records_tensors_at, checks=checks, initial=initial)

    config: dict[str, str] = {}

    loads = job.flags.get("load") or job.flags.get("pretrained-checkpoint")

    def draw(parameters: list[Placed]) -> None:
        recorder.add_initial(parameters)
        std = get_args().init_method_std
        if weights_version == 1:
            parameters = [p for p in parameters if not SSM_VECTORS.search(p.pieces[0].name)]
        set_initial_weights(parameters, seed=job.seed, std=std, perturbation=perturbation)

    def start_from_our_weights(setup: Callable[[], Any]) -> Any:
        # FSDP takes its shards and its master weights from the model as it wraps it.
        early = (
            fsdp.before_sharding(lambda chunk: draw(place_tensors(chunk)[0])) if job.sharded else []
        )
        draws = not loads and get_args().perform_initialization
        with applying([] if loads else early), marking_new_memory() if draws else nullcontext():
            model, optimizer, _ = built = setup()
        recorder.attach(model, optimizer)
        config.update(config_values(model, optimizer))
        if not (loads or job.sharded):
            draw(recorder.state.parameters)
            optimizer.reload_model_params()
        return built

    if job.sharded and job.flags.get("init-model-with-meta-device"):
        raise CannotRun("lossgap cannot set the weights of an FSDP model on the meta device")
    adapted = fsdp.on_a_cpu() if job.sharded and me.device == "cpu" else []
    setup = Around("megatron.training.training:setup_model_and_optimizer", start_from_our_weights)
    probe = Around("megatron.training.training:pretrain", recorder.probe_afterwards)
    if "tokenizer-type" not in job.flags:
        adapted.append(Around("megatron.training.training:save_checkpoint", _save_quickly))
    own = [around for name in job.advice for around in named_advice(name)]
    try:
        with (
            applying([*own, *argument_advice(job), *own_groups_advice(job)]),
            _anchors_required(),
            applying([setup, probe, *adapted, *recorder.advice()]),
        ):
            step = functools.partial(forward_step, job, recorder)
            releases.pretrain(job, me.device, dataset_provider(job, recorder), step)
    except SystemExit as stopped:
        # How Megatron leaves after `--exit-interval`.
        if stopped.code:
            raise
    return {
        "argv": sys.argv[1:],
        "kinds": recorder.kinds,
        "config": config,
        "graph_replays": recorder.graph_replays,
    }


def _save_quickly(save: Callable[[], Any]) -> Any:
    with without_transformers():
        return save()


@contextmanager
def _anchors_required() -> Iterator[None]:
    """A target that lossgap cannot drive at all must not pass as one that lacks a feature."""
    try:
        yield
    except MissingAnchor as error:
        raise LossgapError(f"lossgap cannot drive this Megatron: {error}") from error
