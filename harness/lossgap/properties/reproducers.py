"""A script that shows a finding with only torch and Megatron."""

import ast
import sys

from lossgap.properties.excerpts import source_of
from lossgap.properties.invariants import facts_read
from lossgap.properties.model import DRIVERS, Finding, Property

_NEEDS_GROUPS = (
    "torch.distributed",
    "ProcessGroupCollection",
    "parallel_state",
    "TEDotProductAttention",
)
_ON_A_GPU = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))"
_ON_A_CPU = "torch.cuda.current_device = lambda: 'cpu'  # so that it runs without a GPU"
_ON_PYTHON_3_11 = "import typing\ntyping.override = lambda method: method  # for Python 3.11\n"
# Further lines that a CPU needs, by a word of the code that needs them.
_CPU_LINES = {
    "token_dispatcher": (
        "torch.cuda.Stream = torch.cuda.current_stream = torch.cuda.stream = mock.MagicMock()\n"
        "exchange = torch.distributed.all_to_all_single\n"
        "torch.distributed.all_to_all_single = lambda *a, **k: exchange("
        "*a, **{n: v.tolist() if torch.is_tensor(v) else v for n, v in k.items()})"
    ),
    "import checkpoint": (
        "from megatron.core.tensor_parallel import random\n"
        "random._get_cuda_rng_state = random._set_cuda_rng_state = mock.MagicMock()"
    ),
}


def reproducer(checked: Property, finding: Finding, device: str) -> str:
    driver, case = finding.trial.driver, ast.literal_eval(finding.trial.case)
    invariant = next((i for i in checked.invariants if i.__name__ == finding.invariant), None)
    judges = [f"{invariant.__module__}:{invariant.__name__}"] if invariant else []
    code = source_of(f"{DRIVERS}.{driver}", *judges)
    ranks = min(checked.ranks, case.get("cp_size", checked.ranks))
    distributed = any(word in code for word in _NEEDS_GROUPS)
    command = f"torchrun --nproc-per-node {ranks}" if distributed else "python"
    arguments = "".join(f"    {name}={value!r},\n" for name, value in case.items())
    call = f"{driver.partition(':')[2]}(**case)"
    ending = call
    if invariant:
        facts = ", ".join(f"facts[{name!r}]" for name in facts_read(invariant))
        ending = (
            f"facts = case | {call}\n"
            f"for index, problem in {invariant.__name__}({facts}):\n"
            "    raise AssertionError(problem)"
        )
    setup = [_setup(checked, code, device)] if distributed else []
    heading = f"# {command} reproduce.py\n" + _ON_PYTHON_3_11 * (sys.version_info < (3, 12))
    parts = [heading + code, *setup, f"case = dict(\n{arguments})\n{ending}\n"]
    return "\n\n".join(parts)


def _setup(checked: Property, code: str, device: str) -> str:
    lines = ["from megatron.core import parallel_state"]
    if device == "cuda":
        lines += ["import os", _ON_A_GPU]
    else:
        extra = [text for word, text in _CPU_LINES.items() if word in code]
        lines += [*["from unittest import mock"][: len(extra)], _ON_A_CPU, *extra]
    sizes = f"expert_model_parallel_size={checked.expert_parallel}" * (checked.expert_parallel > 1)
    lines += [
        f"torch.distributed.init_process_group({'nccl' if device == 'cuda' else 'gloo'!r})",
        f"parallel_state.initialize_model_parallel({sizes})",
    ]
    return "\n".join(lines)
