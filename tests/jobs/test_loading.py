import pytest
from lossgap.errors import BadInput
from lossgap.jobs.loading import base_job, load_job, vary


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "job.yaml").write_text(text)
        return load_job(tmp_path / "job.yaml")

    return write_and_load


def test_scalars_mean_what_they_look_like(load):
    flags = load(
        "flags: {lr: 1e-3, mode: off, on: true, version: '0.20', ratio: 1:2, n: 010}"
    ).flags
    assert flags == {
        "lr": 0.001,
        "mode": "off",
        "on": True,
        "version": "0.20",
        "ratio": "1:2",
        "n": "010",
    }


def test_a_job_changes_its_base_and_null_removes_a_flag(load):
    job = load("base: tiny-moe\nranks: 2\nflags: {--hidden_size: 32, swiglu: null}")
    assert (job.ranks, job.flags["hidden-size"], job.flags["num-experts"]) == (2, 32, 4)
    assert "swiglu" not in job.flags


def test_a_users_own_base_is_found_beside_the_file(load, tmp_path):
    (tmp_path / "bases").mkdir()
    (tmp_path / "bases" / "mine.yaml").write_text("base: tiny-dense\nsteps: 3")
    assert load("base: mine").steps == load("base: bases/mine.yaml").steps == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found nothing"),
        ("- a", "found a list"),
        ("format: 2", "format: 2 is unknown"),
        ("steps: 1\nsteps: 2", "line 2: the key 'steps' is given twice"),
        ("steps: [", "line 1"),
        ("stpes: 3", "unknown key 'stpes'. Did you mean 'steps'?"),
        ("steps: 2.7", "steps: Expected `int`, got `float`"),
        ("ranks: 0", "ranks: Expected `int` >= 1"),
        ("data: {filer: 1}", "data: unknown key 'filer'. Did you mean 'filler'?"),
        ("data: {layout: paded}", "data.layout: unknown value 'paded'. Did you mean 'padded'?"),
        ("data: {text: absent.txt}", "data.text: there is no file"),
        ("resume: {att: 1}", "resume: unknown key 'att'. Did you mean 'at'?"),
        ("steps: 4\nresume: {at: 4}", "resume.at: 4 leaves none"),
        ("base: tiny-mo", "base: unknown base 'tiny-mo'. Did you mean 'tiny-moe'?"),
        ("base: job.yaml", "is its own base"),
        ("flags: {train-iters: 3}", "flags.train-iters: use the job's key 'steps'"),
        ("flags: {lr: {a: 1}}", "flags.lr: expected a value"),
        ("flags: {a-b: 1, a_b: 2}", "'a-b' is given twice"),
    ],
)
def test_a_bad_file_is_named_with_its_key_and_the_nearest_name(load, text, message):
    with pytest.raises(BadInput, match=r"job\.yaml") as raised:
        load(text)
    assert message in str(raised.value)


def test_the_hash_covers_what_decides_the_result(tmp_path):
    job = base_job("tiny-dense")
    assert vary(job, timeout=1).hash() == job.hash()
    for change in ({"seed": 2}, {"flags": {"lr": 1}}, {"env": {"A": "1"}}, {"data": {"filler": 1}}):
        assert vary(job, **change).hash() != job.hash()


def test_a_text_is_hashed_by_content_and_not_by_place(tmp_path):
    hashes = []
    for name, content in (("a", "same"), ("b", "same"), ("c", "other")):
        (tmp_path / name).write_text(content)
        hashes.append(vary(base_job("tiny-dense"), data={"text": str(tmp_path / name)}).hash())
    assert hashes[0] == hashes[1] != hashes[2]
