import os
from pathlib import Path

import pytest
from lossgap.errors import BadInput
from lossgap.jobs.indexed import read_tokens
from lossgap.jobs.loading import base_job, vary
from lossgap.launch.protocol import Task
from lossgap.launch.runs import Run, train
from lossgap.nightly.plan import data_job

DOCUMENTS = [list(range(300 + n, 1000, 7)) for n in range(20)]


def build_with_megatron(folder):
    import numpy
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    for kind in ("uint16", "int32"):
        builder = IndexedDatasetBuilder(f"{folder}/v1.{kind}.bin", dtype=getattr(numpy, kind))
        for document in DOCUMENTS:
            builder.add_document(torch.tensor(document), [len(document)])
        builder.finalize(f"{folder}/v1.{kind}.idx")


@pytest.fixture(scope="module")
def built(lossgap_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    task = Task(
        call="test_indexed:build_with_megatron",
        arguments={"folder": str(folder)},
        paths=(os.path.dirname(__file__),),
    )
    assert lossgap_session.execute(task, "datasets").failure is None
    return folder


@pytest.fixture
def copy(built, tmp_path):
    for suffix in ("idx", "bin"):
        (tmp_path / f"copy.{suffix}").write_bytes((built / f"v1.uint16.{suffix}").read_bytes())
    return tmp_path / "copy.idx"


@pytest.mark.parametrize("name", ["v1.uint16", "v1.int32", "v1.int32.bin", "v1.int32.idx"])
def test_reads_what_megatron_wrote(built, name):
    job = data_job(built / name, None)
    assert read_tokens(Path(job.data.text)).tolist() == [t for d in DOCUMENTS for t in d]
    assert job.flags == {"vocab-size": 1023}


def test_megatron_learns_the_dataset(built, lossgap_session):
    data = data_job(built / "v1.uint16", 1000)
    job = vary(base_job("tiny-dense"), steps=6, data={"text": data.data.text}, flags=data.flags)
    losses = train(lossgap_session, Run(vary(job, tensors_every=0))).curve()
    assert losses[1] == pytest.approx(6.93, abs=0.2)
    assert losses[6] < losses[1] - 0.2


def test_the_hash_follows_the_tokens(copy):
    before = data_job(copy, None).hash()
    data = copy.with_suffix(".bin")
    data.write_bytes(b"\1\0" + data.read_bytes()[2:])
    assert data_job(copy, None).hash() != before


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".idx", lambda raw: b"", "not the index"),
        (".idx", lambda raw: b"version https://git-lfs.github.com/spec/v1", "not the index"),
        (".idx", lambda raw: raw[:40], "cut short"),
        (".idx", lambda raw: raw[:9] + b"\2" + raw[10:], "version 2"),
        (".idx", lambda raw: raw[:17] + b"\7" + raw[18:], "no token ids"),
        (".idx", lambda raw: raw[:18] + bytes(16), "empty"),
        (".bin", lambda raw: raw[:-2], "its index describes"),
    ],
)
def test_damage_is_named(copy, suffix, damage, message):
    file = copy.with_suffix(suffix)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(BadInput, match=message):
        data_job(copy, None)


@pytest.mark.parametrize(("lost", "given"), [(".bin", ".idx"), (".idx", ".bin")])
def test_a_missing_half_is_named(copy, lost, given):
    copy.with_suffix(lost).unlink()
    with pytest.raises(BadInput, match=f"copy{lost}"):
        data_job(copy.with_suffix(given), None)


def test_too_small_a_vocabulary_is_refused(copy):
    with pytest.raises(BadInput, match="300 to 999 do not fit a vocabulary of 999"):
        data_job(copy, 999)
