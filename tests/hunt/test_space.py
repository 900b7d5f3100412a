"""The parts of the hunt that need no Megatron: factors, drawing, shrinking and scenario files."""

import itertools
from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies as st
from lossgap.errors import BadInput
from lossgap.hunt.drawing import Drawing
from lossgap.hunt.factors import load_factors
from lossgap.hunt.findings import Finding, scenario_text
from lossgap.hunt.shrinking import Asker, plainest, shrink
from lossgap.hunt.space import Space
from lossgap.scenarios.loading import load_scenario
from lossgap.verdicts.model import Comparison, Verdict

FACTORS = load_factors()


def space(factors=FACTORS, device="cpu", most_ranks=4):
    return Space(factors, device=device, most_ranks=most_ranks)


def case(text):
    return frozenset(text.split())


def own_factors(tmp_path, text):
    (tmp_path / "own.yaml").write_text(text)
    return load_factors([tmp_path / "own.yaml"])


def drawn(within, seed, count):
    drawing, covered, cases = Drawing(within, seed), set(), []
    references = []
    while len(cases) < count and (new := drawing.case(len(cases), covered, references)):
        references.append(new - within.varied(new))
        cases.append(new)
        covered |= within.groups(new, 3)
    return drawing, covered, cases


@pytest.fixture(scope="module")
def some_cases():
    return drawn(space(), 1, 6)[2]


def test_drawing_ends_with_every_pair_and_then_every_triple_covered_by_allowed_cases():
    kept = case(
        "deep moe aux-loss dropout padded tp2 tp2-sp pp2 pp2-interleaved dp2 ep2 mbs1 resume "
        "per-token-loss distributed-optimizer recompute-all bf16"
    )
    within = Space(FACTORS, device="cpu", most_ranks=4, unusable=FACTORS.levels.keys() - kept)
    within.avoid(case("moe pp2"))
    drawing, covered, cases = drawn(within, 1, 1000)
    assert set(drawing.goals) <= set().union(*map(within.groups, cases[: len(drawing.goals) // 3]))
    triples = map(frozenset, itertools.combinations(within.levels, 3))
    assert set(filter(drawing.within_reach, triples)) <= covered
    references = [c - within.varied(c) for c in cases]
    assert len(set(references)) < 0.8 * len(references)
    assert all(within.allows(c) and within.ranks(c) <= 4 for c in cases)
    assert case("tp2-sp ep2") in covered
    for impossible in ("moe pp2", "moe tp2", "resume distributed-optimizer", "dropout dp2"):
        assert case(impossible) not in covered


def test_a_level_with_many_conflicts_is_not_starved():
    within = space()
    cases = [each for seed in (1, 2, 3) for each in drawn(within, seed, 24)[2]]
    for factor in ("mtp-layers", "loss-weighting", "documents"):
        assert sum(factor in within.factors_of(each) for each in cases) >= 15, factor


def test_the_factors_of_known_findings_are_drawn_more_often(tmp_path):
    names = [f"f{n}" for n in range(40)]
    levels = ", ".join(f"{name}: {{{name}-on: {{env: {{{name}: x}}}}}}" for name in names)
    factors = own_factors(
        tmp_path,
        f"format: 1\nbuiltin: false\nvariations: {{{levels}}}\n"
        "known: [{with: [f7, f9], symptom: {tensor: lm loss}, reason: A bug.}]\n",
    )
    within = Space(factors, device="cpu", most_ranks=1)
    counts = Counter(level for seed in range(100) for level in drawn(within, seed, 1)[2][0])
    assert {name for name, _ in counts.most_common(2)} == {"f7-on", "f9-on"}


@pytest.mark.parametrize("needed", ["long", "length"])
def test_a_users_level_may_need_one_that_is_kept_for_built_in_ones(tmp_path, needed):
    text = f"format: 1\nvariations: {{late: {{mine: {{with: [{needed}], env: {{A: b}}}}}}}}\n"
    within = space(own_factors(tmp_path, text), "cuda")
    assert within.least_case(case("mine")) == case("long mine")
    assert not within.allows(case("long"))


def test_cases_grow_while_they_hold_and_shrink_while_they_fail():
    drawing, sizes = Drawing(space(), 1), []
    for held in (True, False, None):
        sizes.append(len(drawing.case(0, set())))
        for _ in range(8):
            drawing.learn(frozenset(range(40)), held=held)
    first, grown, shrunk = sizes
    assert shrunk < 18 <= first <= 21
    assert grown > first


def test_the_groups_with_a_level_are_those_of_the_whole_case(some_cases):
    within = space()
    for each in some_cases:
        for level in each:
            whole = {group for group in within.groups(each, 3) if level in group}
            assert set(within.groups_with(each, level, 3)) == whole


def test_the_seed_decides_the_cases(some_cases):
    assert drawn(space(), 1, 1)[2] == some_cases[:1] != drawn(space(), 2, 1)[2]


@pytest.mark.parametrize(
    ("levels", "ranks"),
    [
        ("", 1),
        ("tp2 pp2", 4),
        ("moe ep2 dp2", 2),
        ("moe tp2-sp ep2", 4),
        ("moe tp2-sp ep2 etp1", 2),
    ],
)
def test_a_case_has_the_fewest_ranks_that_its_layout_allows(levels, ranks):
    assert space().jobs(case(levels))[0].ranks == ranks


@pytest.mark.parametrize(
    ("levels", "varied"),
    [
        ("moe tp2-sp mbs1", "tp2-sp mbs1"),
        ("moe aux-loss tp2-sp mbs1", "tp2-sp"),
        ("moe capacity tp2-sp etp1 ep2", "etp1 ep2"),
        ("dropout tp2 recompute-all resume", "recompute-all resume"),
        ("padded mbs1 dp2", "dp2"),
        ("padded per-token-loss mbs1 dp2", "mbs1 dp2"),
        ("dropout tp2-sp unscattered-embedding", ""),
        ("tp2-sp unscattered-embedding", "tp2-sp unscattered-embedding"),
    ],
)
def test_the_reference_keeps_only_what_may_matter(levels, varied):
    assert space().varied(case(levels)) == case(varied)


def test_resuming_as_the_reference_undoes_the_layout():
    job, reference = space().jobs(case("tp2 resume-resharded"))
    assert (job.resume.ranks, job.resume.flags) == (1, {"tensor-model-parallel-size": None})
    assert reference == FACTORS.job


def test_a_cause_seen_at_two_levels_of_a_factor_is_avoided_at_all():
    within = space()
    within.avoid(case("tied recompute-all"))
    assert within.allows(case("tied recompute-modules"))
    within.avoid(case("tied recompute-block"))
    assert not within.allows(case("tied recompute-modules"))
    assert within.allows(case("recompute-modules"))


def test_a_cause_at_two_special_levels_says_nothing_of_the_plainest():
    within = space()
    within.avoid(case("deep mbs1 pp2-interleaved"))
    within.avoid(case("deep mbs1 pp2-interleaved-uneven"))
    assert not within.allows(case("deep mbs1 pp2-interleaved-uneven"))
    assert within.allows(case("deep mbs1 pp2"))
    assert within.allows(case("deep mbs1 pp2-interleaved-loss-alone"))


@hypothesis.settings(max_examples=40)
@hypothesis.given(st.data())
def test_shrinking_ends_at_the_cause_and_what_it_needs(some_cases, data):
    within, start = space(), data.draw(st.sampled_from(some_cases))
    cause = data.draw(st.sets(st.sampled_from(sorted(start)), min_size=1, max_size=4))
    assert shrink(
        within, start, Asker(cause.issubset, width=data.draw(st.integers(1, 5)))
    ) == within.supplied_from(start, cause)


def test_a_cause_moves_to_the_plainest_level_that_still_fails():
    def fails(levels):
        return "mla" in levels and bool(levels & {"pp2", "pp2-uneven"})

    assert plainest(space(), case("deep pp2-uneven mla"), Asker(fails)) == case("pp2 mla")


def test_a_scenario_file_holds_the_very_jobs_of_its_case(some_cases, tmp_path):
    within = space()
    comparison = Comparison(
        verdict=Verdict.DIVERGED, steps_compared=2, first_step=1, first_tensor="grad norm"
    )
    for levels in [*some_cases, case("tp2 resume-resharded"), case("padded other-filler")]:
        finding = Finding(within, levels, comparison, 1)
        (file := tmp_path / f"{finding.name}.yaml").write_text(scenario_text(finding))
        scenario = load_scenario(file)
        assert (scenario.job, scenario.reference) == within.jobs(levels)


def test_a_users_level_keeps_its_name_when_a_built_in_one_takes_it(tmp_path):
    factors = own_factors(tmp_path, "variations: {mine: {sgd: {steps: 3}, fsdp: {steps: 4}}}")
    assert factors.levels["sgd"].steps == 3
    assert factors.levels["builtin-sgd"].flags == {"optimizer": "sgd"}
    assert "fsdp-params" in factors.named("builtin-fsdp")


def test_a_new_factor_is_one_entry(tmp_path):
    factors = own_factors(tmp_path, "variations: {mine: {chunks: {flags: {my-chunks: 2}}}}")
    within = space(factors)
    assert case("chunks tp2") in Drawing(within, 1).goals
    job, reference = within.jobs(case("chunks"))
    assert (job.flags["my-chunks"], reference.flags.get("my-chunks")) == (2, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variation: {}", "unknown key 'variation'. Did you mean 'variations'"),
        ("models: {a: {b: {flag: {}}}}", "models.a.b: unknown key 'flag'"),
        ("models: {a: {b: {data: {layout: wide}}}}", "models.a.b.data.layout: unknown value"),
        ("models: {a: {b: {flags: {seed: 2}}}}", "use the job's key 'seed'"),
        ("models: {a: {b: {}}}", "changes nothing"),
        ("models: {a: {b: {steps: 3}}, c: {b: {steps: 4}}}", "a name of its own"),
        ("excluded: [{with: [dropuot], reason: x}]", "'dropuot'. Did you mean 'dropout'"),
        ("legitimate: [{with: [moe], keep: [data]}]", "reason"),
        ("builtin: false", "nothing to vary"),
    ],
)
def test_a_bad_factor_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=f"own.yaml.*{message}"):
        own_factors(tmp_path, text)


def test_the_exceptions_follow_flags_into_a_users_own_levels(tmp_path):
    own = """
models: {regularization: {light-dropout: {flags: {hidden-dropout: 0.01}}}}
variations: {wide: {tp4: {flags: {tensor-model-parallel-size: 4}}}}
legitimate: [{with: [deep], keep: [recompute], reason: Mine.}]
"""
    within = space(own_factors(tmp_path, own))
    assert within.varied(case("light-dropout tp4 recompute-all")) == case("recompute-all")
    assert within.varied(case("deep tp4 recompute-all")) == case("tp4")
