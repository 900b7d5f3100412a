"""The body of the scripts that `lossgap script` writes. lossgap itself never runs it.

It is copied as it stands, comments included, with excerpts of what it imports from lossgap. So it
imports Megatron only inside functions, and names lossgap's functions without their modules.
"""

import functools
import math
import os
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from lossgap.jobs.arguments import LABEL_SMOOTHING
from lossgap.patching import Around, applying, exists
from lossgap.worker.cpu.no_triton import stand_in_if_missing
from lossgap.worker.cpu.plain_layers import advice
from lossgap.worker.cpu.redirect import redirect_cuda_to_cpu
from lossgap.worker.inputs.samples import Samples
from lossgap.worker.inputs.weights import initial_weights
from lossgap.worker.logged import _Totals
from lossgap.worker.mcore.apex import fusion_in_te_layers_alone
from lossgap.worker.mcore.arguments import argument_advice
from lossgap.worker.mcore.calling import call_with_known
from lossgap.worker.mcore.feeding import masked_loss
from lossgap.worker.mcore.flags import command_line
from lossgap.worker.mcore.fsdp import on_a_cpu
from lossgap.worker.mcore.logits import token_losses
from lossgap.worker.mcore.masks import broadcast, dataset_masks
from lossgap.worker.mcore.models import embedding_ranks
from lossgap.worker.mcore.own_groups import actual_groups, own_groups_advice
from lossgap.worker.mcore.packing import packed_batch, with_tail
from lossgap.worker.process.imports import _backport

ON_A_CPU = not torch.cuda.device_count()


def main(job: Any, reference: Any, floor: float, fix: list[Around]) -> int:
    """Exits 1 if the job crashes or differs from its reference, and 2 if the reference crashes."""
    found = train("job", job, fix if "--fix" in sys.argv else [])
    if found is None:
        return 1
    if isinstance(reference, dict):
        expected = {key: [(..., torch.tensor([value]))] for key, value in reference.items()}
        found |= {(step, f"|{name}|"): norm_of(parts) for (step, name), parts in found.items()}
        return compare({key: found[key] for key in found if key in expected}, expected, {}, floor)
    plain = train("reference", reference, [])
    # How far each value moves when the weights are off by one rounding step.
    nudged = plain and floor and train("reference, nudged", reference, [], nudge=True)
    if not plain or nudged is None:
        return 2
    noise = {key: distance(nudged[key], plain[key]) for key in plain} if nudged else {}
    return compare(found, plain, noise, floor)


def compare(found: Any, expected: Any, noise: Any, floor: float) -> int:
    wrong = []
    for key in sorted(found.keys() | expected.keys()):
        gap = distance(found[key], expected[key]) if key in found and key in expected else math.inf
        if not gap <= (limit := max(floor, 10 * noise.get(key, 0))):
            wrong.append((key, gap, limit))
    for (step, name), gap, limit in wrong:
        if step == wrong[0][0][0]:
            print(f"step {step}: {name} is off by {gap:.1e} (relative; allowed {limit:.1e})")
    print(f"{len(wrong)} of {len(expected)} values differ")
    return 1 if wrong else 0


def whole(parts: Any) -> Any:
    """A value comes in parts from the ranks: (positions in the flattened whole, numbers)."""
    tensor = torch.zeros(max(1 if at is ... else int(at.max()) + 1 for at, _ in parts))
    for at, numbers in parts:
        tensor[at] = numbers
    return tensor


def norm_of(parts: Any) -> Any:
    return [(..., whole(parts).norm()[None])]


def distance(parts: Any, expected_parts: Any) -> float:
    """Every rank's copy counts."""
    expected = whole(expected_parts)
    if len(whole(parts)) != len(expected):
        return math.inf
    gap = torch.cat([numbers - expected[at] for at, numbers in parts]).norm()
    return float(gap and gap / torch.cat([expected[at] for at, _ in parts]).norm())


def train(label: str, job: Any, fix: list[Around], nudge: bool = False) -> Any:
    """The parts of each value by (step, name), or None after a crash."""
    print(f"training the {label} on {job.ranks} rank(s)", flush=True)
    if ON_A_CPU and not job.env:
        import_megatron()  # once, for all ranks
    values: dict[Any, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        runs: list[Any] = [(job.ranks, {})]
        if job.resume:
            save = {"save": folder, "save-interval": job.resume.at, "exit-interval": job.resume.at}
            load = {"load": folder, "exit-on-missing-checkpoint": True} | job.resume.flags
            runs = [(job.ranks, save), (job.resume.ranks or job.ranks, load)]
        for number, (ranks, flags) in enumerate(runs):
            run = SimpleNamespace(**vars(job) | {"ranks": ranks, "flags": job.flags | flags})
            arguments = (run, fix, nudge, f"{folder}/run{number}")
            try:
                torch.multiprocessing.start_processes(
                    one_rank, arguments, ranks, start_method="fork"
                )
            except torch.multiprocessing.ProcessRaisedException as error:
                return print(f"{error}\nthe {label} crashed")
            except torch.multiprocessing.ProcessExitedException as error:
                return print(f"{error}\nthe {label} died or hung; --verbose shows its log")
        for file in sorted(Path(folder).glob("run*.values")):
            for key, at, numbers in torch.load(file, weights_only=False):
                values.setdefault(key, []).append((at, numbers))
    return values


def one_rank(rank: int, job: Any, fix: list[Around], nudge: bool, files: str) -> None:
    signal.alarm(job.timeout)
    gpus = max(1, torch.cuda.device_count())
    os.environ.update(job.env, RANK=str(rank), WORLD_SIZE=str(job.ranks))
    os.environ.update(LOCAL_RANK=str(rank % gpus), GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if job.ranks > gpus:
        # NCCL lets ranks share a GPU only if it takes them for different hosts.
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_IB_DISABLE="1")
    if "--verbose" not in sys.argv:
        for output in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    import_megatron()
    values: list[Any] = []
    try:
        with applying([*fix, *job.advice, *observers(job, nudge, values)]):
            pretrain(job, torch.distributed.FileStore(f"{files}.store", job.ranks))
    except SystemExit as stopped:  # after --exit-interval
        if stopped.code:
            raise
    torch.save(values, f"{files}.{rank}.values")
    # Ranks that share a GPU can abort in NCCL's teardown, so wait for all and then skip it.
    Path(f"{files}.{rank}.done").touch()
    while not all(Path(f"{files}.{each}.done").exists() for each in range(job.ranks)):
        time.sleep(0.05)
    os._exit(0)


def observers(job: Any, nudge: bool, values: list[Any]) -> list[Around]:
    """Patches that give every layout the same weights, and note losses and gradients."""
    from megatron.training import get_args

    shards: list[Any] = []

    def note(step: int, name: str, number: Any) -> None:
        if number is not None:
            values.append(((step, name), ..., torch.tensor([float(number)])))

    def set_weights(build: Callable[[], None], model: Any) -> None:
        build()
        with real_layout(job):
            own = list(shards_of(model))
        for parameter, shard, here, there in own:
            shards.append((parameter, shard.key, here, there))
            std, matrix = get_args().init_method_std, parameter.dim() > 1
            drawn = initial_weights(
                shard.key, shard.global_shape, matrix=matrix, seed=job.seed, std=std
            )
            if drawn is not None:
                signs = (drawn * 1e6).sin().sign() * nudge
                drawn *= 1 + torch.finfo(parameter.dtype).eps * signs
                weights = parameter.detach().cpu().flatten().clone()
                weights[here] = drawn.flatten()[there].to(weights.dtype)
                parameter.data.copy_(weights.view(parameter.shape))

    def note_gradients(step: int, optimizer: Any) -> None:
        # With the distributed optimizer, only a range of each gradient is reduced on this rank.
        ranges = {
            parameter: link._get_model_param_range_map(parameter)["param"]
            for link in getattr(optimizer, "chained_optimizers", [optimizer])
            for parameter in getattr(link, "model_param_gbuf_map", ())
        }
        for parameter, name, here, there in shards:
            own = torch.full(here.shape, not get_args().use_distributed_optimizer)
            if parameter in ranges:
                own = (ranges[parameter].start <= here) & (here < ranges[parameter].end)
            if own.any() and parameter.requires_grad:
                gradient = parameter.main_grad.flatten().float().cpu()
                values.append(((step, f"grad/{name}"), there[own], gradient[here[own]]))

    def train_step(run: Callable[[], Any], optimizer: Any, iteration: int) -> Any:
        def note_then_update(*args: Any, **kwargs: Any) -> Any:
            if job.gradients:
                note_gradients(iteration + 1, optimizer)
            return update(*args, **kwargs)

        update, optimizer.step = optimizer.step, note_then_update
        result = run()
        optimizer.step = update
        for name, number in (*result[0].items(), ("grad norm", result[5])):
            note(iteration + 1, name, number)
        return result

    patches = [
        Around("megatron.core.models.gpt:GPTModel.__init__", set_weights),
        Around("megatron.core.models.hybrid.hybrid_model:HybridModel.__init__", set_weights),
        Around("megatron.training.training:train_step", train_step),
    ]
    if job.flags.get("eval-iters"):

        def evaluate(run: Callable[[], Any]) -> Any:
            result = run()
            for name, number in (result[0] or {}).items():
                note(max(step for (step, _), *_ in values), f"{name} validation", number)
            return result

        patches.append(Around("megatron.training.training:evaluate", evaluate))
    if job.logged:

        def training_log(log: Callable[..., Any], iteration: int, params_norm: Any) -> Any:
            totals = _Totals()
            result = log(total_loss_dict=totals)
            if torch.distributed.get_rank() == job.ranks - 1:  # the rank that prints
                for name, number in (*totals.printed.items(), ("params norm", params_norm)):
                    note(iteration, f"logged {name}", number)
            return result

        patches.append(Around("megatron.training.training:training_log", training_log))
    return patches


def shards_of(model: Any) -> Iterator[Any]:
    """Each shard of the checkpoint, with its positions in the parameter and in the whole tensor."""
    from megatron.core import parallel_state
    from megatron.core.dist_checkpointing.dict_utils import nested_values

    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    metadata = {"non_homogeneous_layers": True, "dp_cp_group": group}
    parameters = {p.data_ptr() or id(p): p for p in model.parameters()}
    for entry in nested_values(model.sharded_state_dict(metadata=metadata)):
        data: Any = getattr(entry, "data", None)
        key = torch.is_tensor(data) and (data.data_ptr() or id(data))
        if (parameter := parameters.get(key)) is None:
            continue
        numbered = torch.arange(data.numel()).view(data.shape)
        if hasattr(entry, "build"):
            parts = [(s, s.data) for s in nested_values(replace(entry, data=numbered).build())]
        else:
            parts = [(entry, numbered)]
        for shard, here in parts:
            there = torch.arange(math.prod(shard.global_shape)).view(shard.global_shape)
            sizes = (1,) * (there.dim() - here.dim()) + here.shape
            box = [slice(at, at + n) for at, n in zip(shard.global_offset, sizes, strict=True)]
            yield parameter, shard, here.flatten(), there[tuple(box)].flatten()


def pretrain(job: Any, store: Any) -> None:
    """What pretrain_gpt.py does, on random tokens."""
    from megatron.core.enums import ModelType
    from megatron.training import argument_utils, arguments, global_vars, training

    def take_flags(parser: Any) -> Any:
        sys.argv[1:] = command_line(job, "cpu" if ON_A_CPU else "cuda", parser)
        return parser

    def datasets(counts: list[int], vp_stage: int | None = None) -> Any:
        options = {"seed": job.seed, "length": args.seq_length, "count": 2**40}
        if job.data.masks == "megatron":
            options["masks"] = dataset_masks
        return Samples(job.data, **options), Samples(job.data, held_out=True, **options), None

    vars(datasets)["is_distributed"] = True  # every rank reads its own batches
    # These only compile what the run does not need.
    unneeded = ["initialize:_compile_dependencies", "initialize:_warmup_jit_function"]
    anchors = [f"megatron.training.{n}" for n in (*unneeded, "training:warmup_training_kernels")]
    patches = [Around(anchor, lambda _: None) for anchor in anchors if exists(anchor)]
    if ON_A_CPU:
        start = "megatron.training.initialize:initialize_megatron"
        patches.append(Around(start, lambda call: call(allow_no_cuda=True)))
        if job.sharded:
            patches += on_a_cpu()
    if ON_A_CPU or job.flags.get("transformer-impl") == "local":
        patches += advice()  # for Megatron's plain layers
    if not ON_A_CPU and not job.flags.get("no-gradient-accumulation-fusion", True):
        patches += fusion_in_te_layers_alone()
    if job.arguments:
        patches += argument_advice(job)
    if job.groups == "own":
        patches += own_groups_advice(job)
    with applying(patches):
        args = arguments.parse_and_validate_args(take_flags)
        kind = "hybrid" if args.hybrid_layer_pattern else "gpt"
        model = getattr(argument_utils, f"{kind}_config_from_args")(args)
        config = argument_utils.pretrain_cfg_container_from_args(args, model)
        global_vars.set_run_config(config)
        step = functools.partial(forward_step, job)
        hooks = {"get_embedding_ranks": embedding_ranks, "store": store}
        training.pretrain(config, datasets, ModelType.encoder_or_decoder, step, **hooks)


def forward_step(job: Any, samples: Any, model: Any, return_schedule_plan: bool = False) -> Any:
    from megatron.core import utils

    config = utils.get_model_config(model)
    with real_layout(job):
        batch = this_ranks_share(job, next(samples), config)
    names = ["padding_mask", "packed_seq_params", *["labels"] * (job.loss == "model")]
    names += ["loss_mask"] * bool(config.mtp_num_layers)
    extras = {name: batch[name] for name in names if batch.get(name) is not None}
    forward = model.build_schedule_plan if return_schedule_plan else model
    output = forward(batch["tokens"], batch["position_ids"], None, **extras)
    loss = functools.partial(masked_loss, batch["loss_mask"], {})
    if job.loss == "logits":
        size = utils.get_attr_wrapped_model(model, "vocab_size")
        smoothing = float(job.arguments.get(LABEL_SMOOTHING, 0))
        return output, lambda logits: loss(token_losses(logits, batch["labels"], size, smoothing))
    return output, loss


def this_ranks_share(job: Any, samples: Any, config: Any) -> Any:
    from megatron.core import parallel_state, utils

    batch = {name: tensor.cuda() for name, tensor in samples.items()}
    if job.data.masks == "megatron":
        mask = broadcast(batch).get("padding_mask")
        batch.pop("padding_mask", None)
        batch |= {} if mask is None else {"padding_mask": mask}
    if job.data.layout == "packed":
        return packed_batch(batch, with_tail(config, job.data.pad_to, job.data.tail))
    group, share = parallel_state.get_context_parallel_group(), utils.get_batch_on_this_cp_rank
    return call_with_known(share, batch=batch, cp_group=group, dynamic_cp=False)


def real_layout(job: Any) -> Any:
    """A block in which `parallel_state` tells the job's layout."""
    if job.groups == "own":
        return actual_groups()
    return nullcontext()


@functools.cache
def import_megatron() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if sys.version_info < (3, 12):
        _backport()
    if ON_A_CPU:
        sys.modules.update(dict.fromkeys(["transformer_engine", "apex"]))  # type: ignore[arg-type]
        stand_in_if_missing()
    sys.modules.setdefault("transformers", None)  # type: ignore[arg-type]
    import megatron.training.training  # noqa: F401

    if ON_A_CPU:
        redirect_cuda_to_cpu()
