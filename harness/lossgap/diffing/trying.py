"""More jobs for a change: with the flags that guard its lines, and in the layouts it names."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import TypeVar

from msgspec.structs import replace

from lossgap.diffing.candidates import Candidate
from lossgap.diffing.guards import enclosing_guards, paths_to
from lossgap.diffing.hunks import Patch
from lossgap.diffing.mixing import Mixer
from lossgap.diffing.reach import Coverage, Line
from lossgap.diffing.settings import Settings, Solver
from lossgap.diffing.sources import Function, span
from lossgap.jobs.schema import Flags, Scalar
from lossgap.launch.options import Option

T = TypeVar("T")

# The words by which Megatron's code speaks of a factor, besides the names of its flags.
_WORDS = {
    "tensor": r"tp|tensor_model_parallel|tensor_parallel",
    "pipeline": r"pp|vp|pipeline|pre_process|post_process",
    "context": r"cp|context_parallel",
    "data": r"dp|data_parallel",
    "expert-parallel": r"ep|expert_parallel|expert_model_parallel",
    "expert-tensor": r"etp|expt_tp|expert_tensor",
    "microbatch": r"microbatch(es)?|micro_batch|bsz",
    "documents": r"loss_mask|padding_mask|num_tokens",
    "restart": r"state_dict|checkpoint",
}
# A name that stands in more places is too common to say anything.
_MOST_READERS = 40
# What the jobs that reach a line share may be chance, so some of the first mixes put it second.
_NAMED_FIRST = 4
# The groups of Megatron's parser whose flags may be guessed. Others start servers and services.
_GUESSED_GROUPS = re.compile(
    r"transformer|network size|regularization|training|learning rate|checkpointing|mixed precision"
    r"|distributed|validation|moe|mla|experimental|initialization"
)
# Even there, not the flags that name files, end the job or leave its machine.
_NEVER_GUESSED = re.compile(
    r"path|dir|file|cfg|^save|^load|exit|convert|replication|sharp|dump|recorder|train-iters|^seed$"
)


@dataclass(frozen=True)
class Try:
    """`candidate` is None where the flags cannot be tried on both targets; `reason` says why."""

    flags: str
    candidate: Candidate | None = None
    reason: str = ""


class Trier:
    def __init__(self, patch: Patch, mixer: Mixer, options: Sequence[Sequence[Option]]) -> None:
        self._patch, self._mixer = patch, mixer
        self._shared = {name for option in options[0] for name in option.names}
        self._options = {name: o for side in options for o in side for name in o.names}
        trees = (patch.base, patch.head)
        self._solvers = [Solver(tree, side) for tree, side in zip(trees, options, strict=True)]

    def for_line(
        self, line: Line, jobs: Sequence[tuple[Candidate, Coverage]], whole: Coverage
    ) -> Iterator[Try]:
        """`jobs` have trained, cheapest first. Each try starts from one that came as far as any."""
        side, hunk = int(bool(line.hunk.added)), line.hunk
        if line.default:
            named = (o for o in self._options.values() if o.dest == line.default.name)
            if (option := next(named, None)) and not line.default.function:
                yield from (self._try(job, {option.names[0]: False}) for job, _ in jobs[:2])
            return
        tree = (self._patch.base, self._patch.head)[side]
        for path in paths_to(tree, whole, hunk.file, line.number):
            near = (job for job, ran in jobs if ran.ran(path[-1].file, span(path[-1].test)))
            if start := next(near, None):
                for settings in self._solvers[side].settings_for(path):
                    yield self._try(start, settings)

    def around(
        self, lines: Sequence[Line], reaching: Sequence[Candidate], sound: Collection[str]
    ) -> Iterator[Candidate]:
        """A line that ran may matter only in some layout, so mix in the factors that it names,
        and then the levels that it has not met.

        Only the `sound` levels are used, which some job has trained with.
        """
        mixer, levels = self._mixer, self._mixer.factors.levels
        words = "_" + "_".join(re.findall(r"[a-z0-9]+", self._context(lines).lower())) + "_"
        groups: dict[str, list[str]] = {}
        for name in filter(sound.__contains__, mixer.space.levels):
            factor = mixer.factors.factor_of[name]
            flags = (f.removeprefix("no-").replace("-", "_") for f in (name, *levels[name].flags))
            spoken = factor in _WORDS and re.search(f"_({_WORDS[factor]})_", words)
            if spoken or any(f"_{flag}_" in words for flag in flags if flag != "bf16"):
                groups.setdefault(factor, []).append(name)
        cases = [mixer.levels_of([job]).intersection(mixer.space.levels) for job in reaching]
        # What all the jobs that reach the lines have in common is likely needed to reach them.
        common = frozenset.intersection(*map(mixer.space.factors_of, cases)) if cases else ()
        unmet = set(sound).difference(*cases)
        for turn in range(len(levels) if groups or unmet else 0):
            start = mixer.space.ordered(cases[turn % len(cases)]) if cases else []
            needed = [name for name in start if mixer.factors.factor_of[name] in common]
            # Of a factor's levels, a mix takes the first that fits.
            in_order = _rotated([*groups.values()], turn)
            named = [name for group in in_order for name in _rotated(group, turn)]
            named.sort(key=lambda name: name not in unmet)
            wanted = needed + named if turn % 2 or turn >= _NAMED_FIRST else named + needed
            case = mixer.mixed(wanted, f"turn {turn}", sound, preferred=unmet, more=len(needed))
            unmet -= case if case.issuperset(needed) else set()
            yield mixer.candidate(case)

    def _context(self, lines: Sequence[Line]) -> str:
        """The changed lines as they were and as they are, their conditions and their functions,
        and the conditions under which the attributes that they set are read."""
        parts = []
        for hunk in dict.fromkeys(line.hunk for line in lines if line.hunk.is_python):
            source = self._patch.head[hunk.file]
            parts += [*self._patch.text(hunk), self._patch.scope(hunk)]
            for statement in filter(None, map(source.owners.get, hunk.lines[:1])):
                parts += map(str, enclosing_guards(source, hunk.file, statement))
                for name in _attributes_set_by(statement):
                    parts += self._conditions_around(name)
        return " ".join(parts)

    def _conditions_around(self, name: str) -> Iterator[str]:
        tree = self._patch.head
        places = tree.mentions(name)
        for file, number in places if len(places) <= _MOST_READERS else ():
            if statement := tree[file].owners.get(number):
                yield from map(str, islice(enclosing_guards(tree[file], file, statement), 1))

    def _try(self, start: Candidate, settings: Settings) -> Try:
        have = start.job.flags
        wanted = {f: value for f, value in settings.items() if not _is_set(have.get(f), value)}
        text = " ".join(_spelled(flag, value) for flag, value in wanted.items())
        if new := [
            flag for flag, v in wanted.items() if flag not in self._shared and v is not False
        ]:
            return Try(text, reason=f"needs --{new[0]}, which BASE does not have")
        levels: list[str] = []
        flags: Flags = {}
        for flag, value in wanted.items():
            if level := self._level_with(flag, value):
                levels.append(level)
            elif value is not False and not may_guess(self._options[flag]):
                return Try(text)
            elif flag in self._shared:
                guess = _value_for(self._options[flag]) if value is None else value
                flags |= {} if guess is None else {flag: guess}
        if not (levels or flags) or not (job := self._mixer.added_to(start.job, levels)):
            return Try(text)
        job = replace(job, flags=job.flags | flags)
        added = [
            *levels,
            *(flag if value is not False else f"no-{flag}" for flag, value in flags.items()),
        ]
        made_of = " ".join(
            [start.name, "with", *levels, *(_spelled(*flag) for flag in flags.items())]
        )
        name = "+".join([start.name, *added])
        paths = start.paths + self._mixer.factors.paths
        return Try(text, self._mixer.fitted(Candidate(name, job, paths, made_of=made_of)))

    def _level_with(self, flag: str, value: Scalar | None) -> str | None:
        """A level also brings the flags that go with this one."""
        levels = self._mixer.factors.levels
        usable = self._mixer.space.levels if value is not False else []
        return next((name for name in usable if _is_set(levels[name].flags.get(flag), value)), None)


def _rotated(items: list[T], turn: int) -> list[T]:
    cut = turn % len(items) if items else 0
    return items[cut:] + items[:cut]


def _attributes_set_by(statement: ast.AST) -> set[str]:
    nodes = () if isinstance(statement, Function | ast.ClassDef) else ast.walk(statement)
    return {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}


def may_guess(option: Option) -> bool:
    return bool(_GUESSED_GROUPS.search(option.group) and not _NEVER_GUESSED.search(option.names[0]))


def _is_set(given: object, wanted: Scalar | None) -> bool:
    if wanted is None or isinstance(wanted, bool):
        return (wanted is not False) == (given is not None and given is not False) and (
            wanted is not None or given not in (0, 1, "none")
        )
    return wanted == given or (isinstance(given, list) and wanted in given)


def _value_for(option: Option) -> Scalar | None:
    if others := [choice for choice in option.choices if choice not in (option.default, "None")]:
        return others[0]
    if option.type == "int":
        return 32 if re.search("hidden|latent|dim|rank$", option.dest) else 2
    return 0.5 if option.type == "float" else None


def _spelled(flag: str, value: object) -> str:
    if value is False:
        return f"no --{flag}"
    return f"--{flag}" if value is None or value is True else f"--{flag} {value}"


def in_turn(queues: Sequence[Sequence[Candidate]]) -> list[Candidate]:
    """The first of each queue, then the second of each; equal jobs once."""
    every = (candidate for row in zip_longest(*queues) for candidate in row if candidate)
    unique: dict[str, Candidate] = {}
    for candidate in every:
        unique.setdefault(candidate.job.hash(), candidate)
    return list(unique.values())
