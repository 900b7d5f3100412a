import json
import math

import pytest
from lossgap.cli import app
from lossgap.errors import BadInput
from lossgap.traces.readers import read_run
from lossgap.traces.storage import save_trace
from msgspec.structs import replace
from repositories import Clone
from run_files import REAL, golden, losses, scaled, write
from typer.testing import CliRunner

BASE = losses()
OLD = golden(BASE)
# For each file: before, after, and how the change must be sorted.
UPDATE = {
    "same": (OLD, OLD, "unchanged"),
    "reformatted": (OLD, OLD.replace("  ", ""), "unchanged"),
    "upgrade": (OLD, golden(losses(noise=1e-5)), "noise"),
    "fix": (OLD, golden(scaled(BASE, 0.999, first=3)), "real-change"),
    "data": (OLD, golden({s: v + 0.2 for s, v in BASE.items()}), "different-experiment"),
    "shorter": (OLD, golden(losses(50)), "different-experiment"),
    "nan": (OLD, golden(BASE | {100: math.nan}), "broken"),
    "emptied": (OLD, "{}", "broken"),
    "new": (None, OLD, "added"),
    "new-nan": (None, golden({1: math.nan}), "broken"),
    "gone": (OLD, None, "removed"),
    "inference": ('{"0": [1]}', '{"0": [2]}', "not-judged"),
}
EXPECTED = {f"{name}/golden_values.json": change for name, (_, _, change) in UPDATE.items()}


def fill(folder, side):
    write(folder, f'{{"side": {side}}}', "package.json")
    for name, texts in UPDATE.items():
        (folder / name / "golden_values.json").unlink(missing_ok=True)
        if texts[side]:
            write(folder, texts[side], f"{name}/golden_values.json")
    return folder


def review(*arguments):
    return CliRunner().invoke(app, ["golden", "review", *map(str, arguments)])


def changes(result):
    return {entry["path"]: entry["change"] for entry in json.loads(result.stdout)["files"]}


def test_two_folders(tmp_path):
    result = review(fill(tmp_path / "old", 0), fill(tmp_path / "new", 1), "--json")
    assert (changes(result), result.exit_code) == (EXPECTED, 1)


def test_two_revisions(tmp_path):
    clone = Clone(tmp_path)
    for side in (0, 1):
        fill(tmp_path, side)
        clone.commit("goldens")
    assert changes(review("HEAD~", "HEAD", "--repo", tmp_path, "--json")) == EXPECTED
    assert changes(review(f"{tmp_path}@HEAD~", tmp_path, "--json")) == EXPECTED
    assert review("HEAD", "HEAD", "--repo", tmp_path).exit_code == 0
    assert "neither a folder nor" in str(review("v9", "HEAD", "--repo", tmp_path).exception)


@pytest.mark.parametrize(("factor", "change"), [(1 + 1e-7, "noise"), (1.01, "real-change")])
def test_our_own_goldens(tmp_path, factor, change):
    trace = read_run(REAL / "0.21.0.trace.json.gz").trace
    save_trace(trace, tmp_path / "old" / "moe.cpu.json")
    trace.steps[0].metrics["lm loss"] *= factor
    save_trace(replace(trace), tmp_path / "new" / "moe.cpu.json")
    assert changes(review(tmp_path / "old", tmp_path / "new", "--json")) == {"moe.cpu.json": change}


def test_the_text_is_markdown_in_which_names_stay_text(tmp_path):
    write(tmp_path, OLD, "old/a|`<b>.json")
    write(tmp_path, '{"lm loss": {"values": {"<img>": 1}}}', "new/a|`<b>.json")
    text = review(tmp_path / "old", tmp_path / "new").stdout
    assert text.startswith("1 goldens: 1 broken\n\n## Broken (1)\n")
    assert "`` a\\|`<b>.json ``" in text
    assert "\\<img>" in text


def test_nothing_in_common_is_bad_input(tmp_path):
    assert isinstance(review(tmp_path, tmp_path).exception, BadInput)
