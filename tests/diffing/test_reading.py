"""Hunks, executed lines and guards, on small programs whose lines are really traced."""

import sys

import pytest
from lossgap.diffing.guards import paths_to
from lossgap.diffing.hunks import Patch
from lossgap.diffing.influence import Influence
from lossgap.diffing.reach import Coverage, Reach
from lossgap.diffing.settings import Solver
from lossgap.diffing.unexecuted import unexecuted
from lossgap.launch.options import Option
from lossgap.targets.resolving import resolve_target
from repositories import stub_checkout

FILE = "megatron/core/layer.py"
PROGRAM = '''\
"""A layer."""
from dataclasses import dataclass
from math import floor

LIMIT = 3
SPARE = 4


def compiler(function):
    return function


jit_fuser = compiler


@dataclass
class Config:
    dropout: float = 0.1
    """The dropout."""
    epsilon: float = 1e-5
    z_loss_coeff: float | None = None
    router: str = "topk"
    inference: bool = False


@jit_fuser
def fused(x, bias=0, gain=1):
    return x * gain + bias


def z_loss(x):
    return x * x


def unused(x):
    return x - 7


class Layer:
    def __init__(self, config):
        self.config = config
        self.kind = config.router

    def penalised(self, x):
        if self.config.z_loss_coeff is None:
            return x
        return z_loss(x)

    def forward(self, x):
        x = min(  # clipped
            floor(x),
            LIMIT,
        )
        x += self.config.dropout + self.config.epsilon
        if self.kind == "sinkhorn":
            x += 1
        if self.config.inference:
            x += 2
        y = (
            x * 5
            if self.config.z_loss_coeff
            else x * 6
        )
        return self.penalised(fused(y, bias=1))


def main():
    Layer(Config(dropout=0)).forward(2.5)
'''


def option(dest, default="None", type="float", choices=()):
    names, fixed = [dest.replace("_", "-")], {"sets": "None", "group": "", "takes": "one"}
    return Option(names=names, dest=dest, default=default, type=type, choices=[*choices], **fixed)


OPTIONS = [option("z_loss_coeff"), option("router", "topk", "text", ["topk", "sinkhorn"])]


def checkout(folder, files):
    stub_checkout(folder)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return resolve_target(str(folder))


def traced(target):
    lines, namespace, previous = set(), {"__name__": __name__}, sys.gettrace()

    def trace(frame, event, _):
        if frame.f_code.co_filename == FILE:
            lines.update([frame.f_lineno] * (event == "line"))
            return trace

    sys.settrace(trace)
    try:
        exec(compile((target.root / FILE).read_text(), FILE, "exec"), namespace)
        namespace["main"]()
    finally:
        sys.settrace(previous)
    return Coverage({FILE: frozenset(lines)}, flags=(frozenset(["dropout"]),))


@pytest.fixture
def patched(tmp_path):
    def patch(*edits, files=None):
        text = PROGRAM
        for old, new in edits:
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        base = checkout(tmp_path / "base", {FILE: PROGRAM})
        return Patch(base, checkout(tmp_path / "head", {FILE: text} | (files or {})))

    return patch


def states(patch, options=([], [])):
    coverage = traced(patch.base.target), traced(patch.head.target)
    lines = Reach(patch, options, "cpu").lines(*coverage)
    missed = [line for line in lines if line.state == "missed"]
    reasons = [entry.reason for entry in unexecuted(patch, missed, coverage, {}, "cpu")]
    return {line.state for line in lines}, reasons


@pytest.mark.parametrize(
    "edit",
    [
        ("  # clipped", "  # bounded\n            # above"),
        ('"""A layer."""', '"""A layer.\n\nx = 1\n"""\n'),
        ('    """The dropout."""\n', ""),
        ("return x - 7", "return (\n        x-7\n    )"),
        ('"topk"', "'topk'"),
    ],
)
def test_comments_docstrings_and_formatting_are_no_change(patched, edit):
    assert patched(edit, files={"megatron/core/README.md": "New"}).hunks == []


def test_windows_line_ends_are_no_change(patched):
    assert patched(files={FILE: "\ufeff" + PROGRAM.replace("\n", "\r\n")}).hunks == []


def test_code_that_is_quoted_out_is_a_deletion(patched):
    statement = "        x += self.config.dropout + self.config.epsilon\n"
    patch = patched((statement, f'        """\n{statement}        """\n'))
    assert [patch.text(hunk) for hunk in patch.hunks] == [[f"-{statement.rstrip()}"]]
    assert states(patch) == ({"executed"}, [])


def test_a_hash_in_a_string_is_no_comment(patched):
    (hunk,) = patched(('"topk"', '"topk # 2"')).hunks
    assert PROGRAM.splitlines()[hunk.lines[0] - 1] == '    router: str = "topk"'


@pytest.mark.parametrize(
    "edit",
    [
        ("LIMIT = 3", "LIMIT = 2"),
        ("from math import floor", "from operator import abs as floor"),
        ("            LIMIT,\n", "            LIMIT,\n            9,\n"),
        ("return x * gain + bias", "return x * gain - bias"),
        ("gain=1", "gain=2"),
        ("1e-5", "1e-6"),
        ("x * 6", "x * 7"),
    ],
)
def test_what_training_goes_through_is_executed(patched, edit):
    patch = patched(edit)
    assert states(patch) == ({"executed"}, [])
    assert Influence(patch, "cpu").reaches(traced(patch.base.target))


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (("def unused(x)", "def unused(x, y)"), "no job uses unused"),
        (("def main", "def added():\n    return 1\n\n\ndef main"), "no job uses added"),
        (("def unused(x):\n    return x - 7\n", ""), "deleted code; no job uses unused"),
        (("SPARE = 4", "SPARE = 5"), "set on import, but no job read it"),
        (("x += 1", "x += 3"), "`self.kind == 'sinkhorn'` was never true"),
        (("x * 5", "x * 4"), "`self.config.z_loss_coeff` was never true"),
        (("x += 2", "x += 3"), "inference only"),
        (("bias=0", "bias=2"), "no call was seen to use the default of `bias`"),
        (("def z_loss", "@jit_fuser\ndef z_loss"), "no job uses z_loss"),
        (
            ("    def forward", "    @jit_fuser\n    def forward"),
            "the jobs run with torch.compile off",
        ),
    ],
)
def test_what_only_the_import_runs_or_no_branch_takes_is_not(patched, edit, reason):
    assert states(patched(edit)) == ({"missed"}, [reason])


def test_a_default_is_not_executed_by_jobs_that_set_its_flag(patched):
    patch, options = patched(("0.1", "0.2")), [[option("dropout", d)] for d in ("0.1", "0.2")]
    assert states(patch, options) == (
        {"missed"},
        ["the default of --dropout, which every job sets"],
    )


def test_a_file_that_is_not_python_counts_only_if_a_job_read_it(patched):
    table = "megatron/core/table.json"
    patch = patched(files={table: "{}"})
    assert states(patch) == ({"missed"}, ["not Python, and no job read it"])
    (line,) = Reach(patch, [[], []], "cpu").lines(Coverage(), Coverage({table: frozenset()}))
    assert line.state == "executed"


IDLE = "class Idle:\n    size = 1\n\n    def run(self):\n        return 1\n\n\ndef main"


@pytest.mark.parametrize(
    ("edit", "reached"),
    [
        (("SPARE = 4", "SPARE = 5"), False),
        (("SPARE = 4", "SPARE = 4\nNEW = 5"), False),
        (("import floor", "import ceil, floor"), False),
        (("def unused(x)", "def unused(x, y)"), False),
        (("def main", IDLE), False),
        (("SPARE = 4", "SPARE = 4\nmin = max"), True),
        (("SPARE = 4", "SPARE = 4\nprint(SPARE)"), True),
        (("SPARE = 4", "SPARE = 4\nfloor.scale = 2"), True),
        (("SPARE = 4", "SPARE = 4\nLIMIT = 5"), True),
        (("import floor", "import *"), True),
        (("def unused", "@compiler\ndef unused"), True),
        (
            ("    def forward", "    def __bool__(self):\n        return False\n\n    def forward"),
            True,
        ),
        (("    inference: bool = False", "    inference: bool = False\n    new: int = 0"), True),
    ],
)
def test_a_definition_reaches_only_the_jobs_that_use_its_name(patched, edit, reached):
    patch = patched(edit)
    influence = Influence(patch, "cpu")
    assert influence.on_import
    assert influence.reaches(traced(patch.base.target)) == reached


@pytest.mark.parametrize(
    ("use", "reached"),
    [
        ("class Heir(Idle):\n    def go(self):\n        return 1\n", False),
        ("class Heir(Idle):\n    pass\nSIZE = Heir.size\n", True),
        ("def sized(kind=Idle):\n    return kind.size\n", False),
        ("def sized(kind=Idle):\n    return kind.size\nsized()\n", True),
    ],
)
def test_a_class_is_used_through_its_heirs_and_as_a_default(tmp_path, use, reached):
    old = PROGRAM.replace("def main", IDLE) + use
    versions = {"base": old, "head": old.replace("size = 1", "size = 2")}
    patch = Patch(*(checkout(tmp_path / side, {FILE: text}) for side, text in versions.items()))
    assert Influence(patch, "cpu").reaches(traced(patch.base.target)) == reached


def test_a_job_outside_the_changed_function_keeps_its_lines_under_their_new_numbers(patched):
    patch = patched(("return x - 7", "x += 1\n    return x - 7"))
    base = traced(patch.base.target)
    assert not Influence(patch, "cpu").reaches(base)
    code = patch.head[FILE].code.keys()
    assert (
        Influence(patch, "cpu").carried_over(base, Coverage(), Coverage()).lines[FILE]
        == traced(patch.head.target).lines[FILE] & code
    )


@pytest.mark.parametrize(
    ("edit", "settings"),
    [
        (("x += 1", "x += 3"), {"router": "sinkhorn"}),
        (("x * 5", "x * 4"), {"z-loss-coeff": None}),
        # Behind a call and an early return.
        (("return x * x", "return x * x * x"), {"z-loss-coeff": None}),
    ],
)
def test_the_flag_that_guards_a_line_is_found(patched, edit, settings):
    patch = patched(edit)
    (path,) = paths_to(patch.head, traced(patch.head.target), FILE, patch.hunks[0].lines[0])
    assert Solver(patch.head, OPTIONS).settings_for(path) == [settings]


def test_hunks_apply_alone_and_bring_what_they_name(patched):
    helper = "def twice(x):\n    return 2 * x\n"
    patch = patched(
        ("from math import floor\n", "from math import floor\nfrom .helpers import twice\n"),
        ("SPARE = 4", "SPARE = 2  # lower"),
        ("return x - 7", "return twice(x)"),
        files={"megatron/core/helpers.py": helper},
    )
    new_file, importing, spare, call = patch.hunks
    assert patch.files_with([spare]) == {FILE: PROGRAM.replace("= 4", "= 2  # lower").encode()}
    assert patch.completed([spare]) == [spare]
    assert patch.completed([call]) == [new_file, importing, call]
    assert patch.files_with(patch.hunks)[FILE] == (patch.head.target.root / FILE).read_bytes()


def test_a_selection_that_cannot_parse_is_known_without_running_it(tmp_path):
    body = "    a = 1\n    b = 2\n"
    old = checkout(tmp_path / "old", {FILE: f"if x:\n{body}"})
    patch = Patch(old, checkout(tmp_path / "new", {FILE: f"try:\n{body}finally:\n    pass\n"}))
    assert [patch.parses_with([hunk]) for hunk in patch.hunks] == [False, False]
    assert patch.parses_with(patch.hunks)
