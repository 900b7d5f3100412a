import pytest
from lossgap.errors import BadInput
from lossgap.jobs.loading import base_job, vary


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"masks": "megatron"}, "data.masks: 'megatron' needs the layout 'padded'"),
        ({"layout": "padded", "pad_to": 8}, "data.pad_to: needs the layout 'packed'"),
        ({"layout": "packed", "tail": "dummy"}, "data.tail: there is none without 'pad_to'"),
    ],
)
def test_keys_that_would_be_ignored_are_refused(data, expected):
    with pytest.raises(BadInput, match=expected):
        vary(base_job("tiny-dense"), data=data)


def test_a_key_may_rely_on_the_layout_of_its_base():
    assert vary(base_job("packed-dense"), data={"pad_to": 8}).data.layout == "packed"


def test_defaults_leave_the_hash_alone():
    job = vary(base_job("tiny-dense"), data={"layout": "padded"})
    assert vary(job, data={"prompt": 0, "masks": "lossgap", "tail": None}).hash() == job.hash()
