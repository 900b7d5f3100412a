from pathlib import Path

import msgspec
import pytest
from lossgap.errors import ExitCode
from lossgap.launch.protocol import Task
from lossgap.scenarios.loading import find_scenarios

SUPPORT = str(Path(__file__).parents[1] / "support")


def served(session, function, **arguments):
    task = Task(call=f"served_batches:{function}", arguments=arguments, paths=(SUPPORT,))
    result = session.execute(task, function)
    if result.exit_code == ExitCode.CANNOT_RUN:
        pytest.skip(result.failure.message)
    assert not result.failure
    return result.reports[0].value


# With 5, a document's gap reaches past the end of its padded row.
@pytest.mark.parametrize("length", [5, 64])
def test_packing_keeps_every_real_token_and_adds_only_padding(lossgap_session, length):
    padded, packed, positions, padding_numbers, padding_loss = served(
        lossgap_session, "padded_and_packed", length=length
    )
    assert packed == padded
    assert positions % 64 == 0
    assert (padding_numbers, padding_loss) == ([-1], 0)


def test_the_mtp_scenario_has_uneven_and_empty_microbatches_in_its_first_step(lossgap_session):
    job = find_scenarios(["mtp-loss-mean"])[0].job
    data, count = msgspec.to_builtins(job.data), job.flags["global-batch-size"]
    tokens = served(lossgap_session, "loss_tokens", data=data, count=count)
    assert 0 in tokens
    assert len(set(tokens)) > 2
