import pytest
from harness_support import SUPPORT
from lossgap.launch.protocol import Task


def call(session, function, env=None, **arguments):
    task = Task(
        call=f"summing:{function}", arguments=arguments, env=env or {}, paths=(str(SUPPORT),)
    )
    result = session.execute(task, function)
    assert result.failure is None, result.failure.details
    return result.reports[0].value


def check_agreement(plain, fused):
    assert fused[0] == plain[0]
    assert [count[1] for count in fused[0][:3]] == [3, 3, 0]
    for found, expected in zip(fused[1], plain[1], strict=True):
        assert found == pytest.approx(expected, rel=1e-11)


def test_the_kernel_gives_the_sums_of_torchs_operators_in_tritons_interpreter(lossgap_session):
    env = {"TRITON_INTERPRET": "1"}
    check_agreement(*call(lossgap_session, "both_ways", env, programs=3, rounds=1))


@pytest.mark.gpu
def test_it_does_on_a_gpu_over_several_slabs(lossgap_gpu_session):
    check_agreement(*call(lossgap_gpu_session, "both_ways", programs=512, rounds=17))


@pytest.mark.gpu
@pytest.mark.parametrize(("broken", "way"), [(False, "FusedSums"), (True, "PlainSums")])
def test_a_gpu_takes_the_kernel_unless_triton_fails(lossgap_gpu_session, broken, way):
    assert call(lossgap_gpu_session, "way_taken", broken=broken) == way
