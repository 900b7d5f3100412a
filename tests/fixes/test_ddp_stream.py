import pytest
from lossgap.launch.protocol import Task


@pytest.mark.gpu
@pytest.mark.parametrize("graphs", ["local", "transformer_engine"])
def test_the_other_graph_modes_keep_ddp_off_the_default_stream(lossgap_gpu_session, graphs):
    task = Task(call="lossgap.fixes.ddp_stream:streams_of_ddp", arguments={"graphs": graphs})
    result = lossgap_gpu_session.execute(task, graphs)
    assert result.failure is None
    assert "get_model" in result.reports[0].value
    assert "default" not in result.reports[0].value.values()
