from pathlib import Path

import pytest
from lossgap.launch.protocol import Task

SUPPORT = (str(Path(__file__).parents[1] / "support"),)


@pytest.mark.gpu
@pytest.mark.parametrize("graphs", ["local", "transformer_engine"])
def test_the_other_graph_modes_keep_ddp_off_the_default_stream(lossgap_gpu_session, graphs):
    task = Task(call="lossgap.fixes.ddp_stream:streams_of_ddp", arguments={"graphs": graphs})
    result = lossgap_gpu_session.execute(task, graphs)
    assert result.failure is None
    assert "get_model" in result.reports[0].value
    assert "default" not in result.reports[0].value.values()


@pytest.mark.gpu
def test_the_patch_that_a_failed_capture_leaves_does_not_reach_the_next_job(lossgap_gpu_session):
    def call(function):
        task = Task(call=f"failing_capture:{function}", paths=SUPPORT)
        result = lossgap_gpu_session.execute(task, function)
        assert result.failure is None, result.failure.details
        return result.reports[0].value

    if not call("fail_then_look"):
        pytest.skip("this Transformer Engine cleans up after a failed capture")
    assert not call("is_patched")
