"""Routers. Tables are [token][expert]; `chosen` is before tokens are dropped, `routes` after."""

import math
from typing import Any

from lossgap.properties.invariants import Breaches

Routes = list[list[bool]]
Table = list[list[float]]
Config = dict[str, Any]


def capacity_of(routes: Routes, config: Config) -> int:
    """Padding counts: Megatron sizes an expert by the physical number of tokens."""
    factor = config.get("moe_expert_capacity_factor")
    if factor is None:
        return len(routes)
    fair_share = len(routes) * config["moe_router_topk"] / config["num_moe_experts"]
    return min(len(routes), math.ceil(float(fair_share * factor)))


def scores_of(logits: list[float], config: Config) -> list[float]:
    if config.get("moe_router_score_function") == "sigmoid":
        return [1 / (1 + math.exp(-logit)) for logit in logits]
    if config.get("moe_router_score_function") == "sqrtsoftplus":
        return [math.sqrt(math.log1p(math.exp(logit))) for logit in logits]
    if config.get("moe_router_pre_softmax"):
        return [math.exp(logit) / sum(map(math.exp, logits)) for logit in logits]
    return logits


def tokens_choose_topk(chosen: Routes, padding_mask: list[bool], config: Config) -> Breaches:
    for token, row in enumerate(chosen):
        if not padding_mask[token] and sum(row) != config["moe_router_topk"]:
            yield token, f"token {token} chose {sum(row)} experts"


def choices_score_best(
    logits: Table, bias: list[float], chosen: Routes, config: Config
) -> Breaches:
    # Ties may fall either way, so this asks only whether a better choice was open.
    size = config["num_moe_experts"] // config.get("moe_router_num_groups", 1)
    allowed = config.get("moe_router_group_topk", 1)
    for token, row in enumerate(chosen):
        scores = [s + b for s, b in zip(scores_of(logits[token], config), bias, strict=True)]
        groups = [sorted(scores[at : at + size])[::-1] for at in range(0, len(row), size)]
        merit = [sum(group[: config["moe_router_topk"] // allowed]) for group in groups]
        cutoff = sorted(merit)[-allowed]
        used = {expert // size for expert, taken in enumerate(row) if taken}
        if len(used) > allowed or any(merit[group] < cutoff - 1e-5 for group in used):
            yield token, f"token {token} uses the groups {used}, whose merits are among {merit}"
        worst = min((s for s, taken in zip(scores, row, strict=True) if taken), default=math.inf)
        for expert, score in enumerate(scores):
            in_reach = expert // size in used or merit[expert // size] > cutoff + 1e-5
            if in_reach and not row[expert] and score > worst + 1e-5:
                yield token, f"token {token} passed over expert {expert} ({score} > {worst})"


def probabilities_follow_scores(
    logits: Table, chosen: Routes, chosen_probs: Table, config: Config
) -> Breaches:
    softmax = config.get("moe_router_score_function", "softmax") == "softmax"
    late_softmax = softmax and not config.get("moe_router_pre_softmax")
    normalised = late_softmax or (not softmax and config["moe_router_topk"] > 1)
    for token, row in enumerate(chosen):
        scores = zip(scores_of(logits[token], config), row, strict=True)
        weights = [(math.exp(s) if late_softmax else s) * taken for s, taken in scores]
        total = sum(weights) if normalised and any(row) else 1
        expected = [w / total * config.get("moe_router_topk_scaling_factor", 1) for w in weights]
        if not math.dist(expected, chosen_probs[token]) < 1e-4:
            yield (
                token,
                f"token {token} has the probabilities {chosen_probs[token]}, not {expected}",
            )


def tokens_have_at_most_topk(probs: Table, config: Config) -> Breaches:
    for token, row in enumerate(probs):
        if (count := sum(p != 0 for p in row)) > config["moe_router_topk"]:
            yield token, f"token {token} has a probability for {count} experts"


def only_routes_have_probability(routes: Routes, probs: Table) -> Breaches:
    for token, row in enumerate(probs):
        for expert, p in enumerate(row):
            if not 0 <= p < math.inf or (p and not routes[token][expert]):
                how = "a" if routes[token][expert] else "no"
                yield (
                    token,
                    f"token {token} has {how} route to expert {expert}, and probability {p}",
                )


def capacity_is_respected(routes: Routes, config: Config) -> Breaches:
    capacity = capacity_of(routes, config)
    for expert, load in enumerate(map(sum, zip(*routes, strict=True))):
        if load > capacity or (load < capacity and config.get("moe_pad_expert_input_to_capacity")):
            yield expert, f"expert {expert} has {load} slots, and a capacity of {capacity}"


def kept_routes_were_chosen(chosen: Routes, probs: Table) -> Breaches:
    # Fillers, which pad an expert to its capacity, have a route but no probability.
    for token, row in enumerate(probs):
        for expert, p in enumerate(row):
            if p and not chosen[token][expert]:
                yield token, f"token {token} goes to expert {expert}, which it did not choose"


def kept_probabilities_are_unchanged(chosen_probs: Table, routes: Routes, probs: Table) -> Breaches:
    for token, row in enumerate(routes):
        for expert, kept in enumerate(row):
            was, now = chosen_probs[token][expert], probs[token][expert]
            if kept and now != was:
                yield token, f"token {token}, expert {expert}: probability {was} became {now}"


def tokens_are_conserved(
    chosen: Routes, routes: Routes, padding_mask: list[bool], config: Config
) -> Breaches:
    # Kept + dropped = valid x top-k, where dropped is what valid tokens ask beyond the capacity.
    valid = [token for token, padding in enumerate(padding_mask) if not padding]
    for expert in range(config["num_moe_experts"]):
        asked = sum(chosen[token][expert] for token in valid)
        kept = sum(chosen[token][expert] and routes[token][expert] for token in valid)
        if kept != min(asked, capacity := capacity_of(routes, config)):
            yield expert, f"expert {expert} keeps {kept} of {asked} valid tokens; {capacity} fit"


def likeliest_are_kept(chosen_probs: Table, routes: Routes, config: Config) -> Breaches:
    if config.get("moe_token_drop_policy", "probs") != "probs":
        return
    for expert in range(config["num_moe_experts"]):
        column = [
            (row[expert], kept[expert]) for row, kept in zip(chosen_probs, routes, strict=True)
        ]
        least = min((p for p, kept in column if kept), default=math.inf)
        for token, (p, kept) in enumerate(column):
            if not kept and p > least:
                yield token, f"expert {expert} dropped token {token} ({p}), and kept {least}"


def earliest_are_kept(chosen: Routes, routes: Routes) -> Breaches:
    for expert in range(len(routes[0])):
        asked = [token for token, row in enumerate(chosen) if row[expert]]
        kept = [token for token in asked if routes[token][expert]]
        if kept != asked[: len(kept)]:
            yield expert, f"of the tokens {asked}, expert {expert} kept {kept}"


def padding_has_no_route(
    routes: Routes, probs: Table, padding_mask: list[bool], config: Config
) -> Breaches:
    fillers = config.get("moe_pad_expert_input_to_capacity")
    for token, padding in enumerate(padding_mask):
        if padding and (any(probs[token]) or (any(routes[token]) and not fillers)):
            yield token, f"token {token} is padding, and is routed with {probs[token]}"


def padding_content_is_ignored(
    probs: Table, refilled_probs: Table, padding_mask: list[bool]
) -> Breaches:
    for token, (first, second) in enumerate(zip(probs, refilled_probs, strict=True)):
        if not padding_mask[token] and first != second:
            yield token, f"token {token} is routed with {first}, or {second} beside other padding"


def experts_receive_their_tokens(probs: Table, received: list[list[list[float]]]) -> Breaches:
    for expert, pairs in enumerate(received):
        sent = [[token, row[expert]] for token, row in enumerate(probs) if row[expert]]
        if (arrived := sorted(pair for pair in pairs if pair[1])) != sent:
            yield expert, f"expert {expert} received (token, probability) {arrived}, not {sent}"


def combine_returns_each_token(probs: Table, output: list[float]) -> Breaches:
    # Token t is the number t + 1, and expert e multiplies by e + 1.
    for token, row in enumerate(probs):
        expected = (token + 1) * sum(p * (expert + 1) for expert, p in enumerate(row))
        if not math.isclose(output[token], expected, rel_tol=1e-5):
            yield token, f"token {token} came back as {output[token]}, not {expected}"


def only_training_is_counted(history: list[dict[str, Any]]) -> Breaches:
    expected = [[0] * len(counts) for counts in history[0]["counts"]]
    for index, event in enumerate(history):
        for rank, counts in enumerate(expected):
            if event["action"] == "step":
                expected[rank] = [0] * len(counts)
            elif event["action"] != "eval":
                expected[rank] = [a + b for a, b in zip(counts, event["routed"][rank], strict=True)]
        if event["counts"] != expected:
            yield index, f"after {event['action']}, ranks count {event['counts']}, not {expected}"


def bias_follows_the_load(history: list[dict[str, Any]], rate: float) -> Breaches:
    bias = [0.0] * len(history[0]["bias"][0])
    load = [0] * len(bias)
    for index, event in enumerate(history):
        if event["action"] == "step":
            mean = sum(load) / len(load)
            bias = [b + rate * ((n < mean) - (n > mean)) for b, n in zip(bias, load, strict=True)]
        if any(found != bias for found in event["bias"]):
            yield index, f"after {event['action']}, the ranks' bias is {event['bias']}, not {bias}"
        load = [sum(counts) for counts in zip(*event["counts"], strict=True)]
