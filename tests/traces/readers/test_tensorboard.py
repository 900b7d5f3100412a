import gzip

import pytest
from lossgap.errors import BadInput
from lossgap.traces.readers import read_run
from run_files import REAL, points, write

# Not needed where only the GPU tests run.
pytest.importorskip("tensorboardX")

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.proto.tensor_pb2 import TensorProto
from tensorboardX.record_writer import RecordWriter

EVENTS = gzip.decompress((REAL / "0.21.0.tfevents.gz").read_bytes())


def write_events(folder, time, curve, tag="lm loss", as_tensor=False, purge_step=None):
    folder.mkdir(parents=True, exist_ok=True)
    writer = RecordWriter(str(folder / f"events.out.tfevents.{time}.host"))
    writer.write(Event(wall_time=time, file_version="brain.Event:2").SerializeToString())
    if purge_step is not None:
        start = SessionLog(status=SessionLog.START)
        writer.write(Event(step=purge_step, session_log=start).SerializeToString())
    for step, loss in curve.items():
        tensor = TensorProto(dtype="DT_FLOAT", float_val=[loss])
        value = {"tensor": tensor} if as_tensor else {"simple_value": loss}
        summary = Summary(value=[Summary.Value(tag=tag, **value)])
        writer.write(Event(wall_time=time, step=step, summary=summary).SerializeToString())
    writer.close()


def test_what_megatron_wrote_equals_the_trace_of_the_same_run(tmp_path):
    write(tmp_path, EVENTS, "events.out.tfevents.1.host")
    run, trace = read_run(tmp_path), read_run(REAL / "0.21.0.trace.json.gz")
    assert points(run) == points(trace)
    assert points(run, "grad norm") == points(trace, "grad norm")
    assert run.samples.values.tolist() == list(range(8, 161, 8))
    assert run.config["lr"] == "0.003"


@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_resumed_run_joins_its_files_in_the_order_of_time(tmp_path, as_tensor):
    write_events(tmp_path / "tb", 999, {0: 9.5, 1: 9, 2: 8, 3: 20}, as_tensor=as_tensor)
    write_events(tmp_path / "tb", 1000, {})
    write_events(tmp_path / "tb", 1001, {3: 7, 300: 6}, as_tensor=as_tensor)
    run = read_run(tmp_path)
    assert (points(run), run.resumes) == ({0: 9.5, 1: 9, 2: 8, 3: 7, 300: 6}, [3])


@pytest.mark.parametrize("again", [{}, {3: 7}])
def test_a_purge_withdraws_the_tail_that_a_restart_abandoned(tmp_path, again):
    write_events(tmp_path, 1, {1: 9, 2: 8, 3: 7, 4: 20, 5: 21})
    write_events(tmp_path, 2, again, purge_step=3)
    run = read_run(tmp_path)
    assert points(run) == {1: 9, 2: 8} | again
    assert "a restart abandoned" in run.notes[-1]


def test_other_losses_are_read_but_not_those_of_validation(tmp_path):
    for time, tag in enumerate(["train/loss", "actor/kl_loss", "val/loss", "lm loss validation"]):
        write_events(tmp_path, time, {1: 2.5}, tag=tag)
    assert list(read_run(tmp_path).curves) == ["lm loss", "actor/kl_loss"]


def test_a_renamed_loss_needs_its_name(tmp_path):
    write_events(tmp_path, 1, {1: 2.5}, tag="ce")
    with pytest.raises(BadInput, match=r"--loss\. It has: ce"):
        read_run(tmp_path)
    assert points(read_run(tmp_path, loss="ce")) == {1: 2.5}


def test_a_file_still_being_written_is_read_as_far_as_it_goes(tmp_path):
    run = read_run(write(tmp_path, EVENTS[:-2000]))
    assert 15 < len(points(run)) < 20
    assert "mid-record" in run.notes[0]


def test_a_flipped_bit_is_refused(tmp_path):
    damaged = bytearray(EVENTS)
    damaged[-6] ^= 1
    with pytest.raises(BadInput, match="damaged event file"):
        read_run(write(tmp_path, bytes(damaged)))


def test_a_folder_must_hold_exactly_one_run(tmp_path):
    with pytest.raises(BadInput, match="no TensorBoard event files"):
        read_run(tmp_path)
    write_events(tmp_path / "a", 1, {})
    with pytest.raises(BadInput, match="no scalars"):
        read_run(tmp_path)
    write_events(tmp_path / "b", 1, {1: 2})
    with pytest.raises(BadInput, match="several runs"):
        read_run(tmp_path)
