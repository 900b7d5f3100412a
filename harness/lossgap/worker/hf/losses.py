"""The loss of a training step, from the definitions of its terms."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from lossgap.families.planning import Plan
from lossgap.worker.hf.model import Pass, Routing, ahead

Batch = dict[str, torch.Tensor]

_LOGGED_AS = {
    "aux_loss": "load_balancing_loss",
    "seq_aux_loss": "seq_load_balancing_loss",
    "global_aux_loss": "global_load_balancing_loss",
}


class StepLoss:
    """Fed one round at a time: a microbatch for each replica. Tensors are [replica, ...] inside."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        self._plan, self._recipe = plan, plan.recipe
        self._microbatches = len(batch["tokens"]) // plan.recipe.micro_batch_size
        self._tokens = float(batch["loss_mask"].sum())
        # What is logged: the mean cross-entropy over all of the step's tokens.
        self.logged = 0.0
        # By router: the tokens that each expert took, and those that the aux loss counts.
        self.loads: dict[Any, Any] = defaultdict(int)
        self._preferred: dict[Any, Any] = defaultdict(int)
        # For the log, by name and by router: each microbatch's term, and its weight.
        self._terms: dict[str, dict[Any, list[torch.Tensor]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def side_losses(self) -> dict[str, float]:
        """Each without its coefficient: the mean over the microbatches, and then the routers."""

        def mean(terms: list[torch.Tensor]) -> float:
            values, weights = torch.cat(terms, dim=1)
            return float((values * weights).sum() / weights.sum().clamp(min=1))

        return {name: fmean(map(mean, each.values())) for name, each in self._terms.items()}

    def _log(self, name: str, router: Any, means: torch.Tensor, weights: Any = 1.0) -> None:
        self._terms[name][router].append(
            torch.stack([means.detach(), 0 * means.detach() + weights])
        )

    def of(self, computed: Pass, batch: Batch) -> Any:
        recipe, labels, mask = self._recipe, batch["labels"], batch["loss_mask"].double()
        total = 0.0
        for depth, logits in enumerate(computed.logits):
            losses = cross_entropy(logits.transpose(1, 2), ahead(labels, depth), reduction="none")
            # Equation 25 of the DeepSeek-V3 report: the mean over the depths, times a factor.
            factor = recipe.mtp_loss_scaling_factor / recipe.mtp_num_layers if depth else 1
            means = self._mean(losses, ahead(mask, depth))
            total += factor * self._weighted(means, mask)
            if depth:
                tokens = self._by_replica(ahead(mask, depth)).sum(1)
                weights = tokens if recipe.calculate_per_token_loss else 1.0
                self._log(f"mtp_{depth} loss", None, means, weights)
            else:
                self.logged += float((losses.detach() * mask).sum()) / max(self._tokens, 1)
        for routing in computed.routings:
            real = torch.ones_like(mask)
            if "padding_mask" in batch:
                real = ahead((~batch["padding_mask"]).double(), routing.depth)
            self.loads[routing.router] += (routing.chosen * real[..., None]).sum((0, 1))
            # ST-MoE, equation 5.
            z_loss = self._mean(routing.logits.logsumexp(-1).square(), real)
            if recipe.moe_z_loss_coeff:
                self._log("z_loss", routing.router, z_loss)
            # Megatron counts the aux loss of a repeated MTP layer once, and its z-loss each time.
            calls = recipe.mtp_num_layers if routing.depth and recipe.mtp_use_repeated_layer else 1
            terms = recipe.moe_z_loss_coeff * z_loss + self._aux_losses(routing, real) / calls
            total += self._weighted(terms, real)
        return total

    def _aux_losses(self, routing: Routing, real: torch.Tensor) -> Any:
        """Each kind is `experts * sum(share of the choices * mean score)`, over its own tokens."""
        scores = (
            routing.logits.sigmoid() if self._plan.sigmoid_scores else routing.logits.softmax(-1)
        )
        scores = scores / scores.sum(-1, keepdim=True)
        # DeepSeek-V3, equation 18: the best scores count, whatever bias and groups then choose.
        best = scores.topk(routing.router.top_k).indices
        choices = torch.zeros_like(scores).scatter(-1, best, 1.0) * real[..., None]
        self._preferred[routing.router] += choices.sum((0, 1))

        def balance(counts: torch.Tensor, mean_scores: torch.Tensor) -> torch.Tensor:
            shares = counts / counts.sum(-1, keepdim=True).clamp(min=1)
            return scores.shape[-1] * (shares * mean_scores).sum(-1)

        mean_scores = self._mean(scores, real[..., None])
        kinds = {
            # Switch Transformers, equation 4: over the microbatch.
            "aux_loss": balance(self._by_replica(choices).sum(1), mean_scores),
            # DeepSeek-V3, equation 17: over each sequence.
            "seq_aux_loss": balance(choices.sum(1), scores.mean(1))
            .view(len(mean_scores), -1)
            .mean(1),
            # Qiu et al., "Demons in the Detail": the choices of all replicas, so far in the step.
            "global_aux_loss": balance(self._preferred[routing.router], mean_scores),
        }
        weights = self._recipe.aux_losses()
        for kind in weights:
            self._log(_LOGGED_AS[kind], routing.router, kinds[kind])
        return sum(weight * kinds[kind] for kind, weight in weights.items())

    def _by_replica(self, per_token: torch.Tensor) -> torch.Tensor:
        return per_token.unflatten(0, (self._plan.replicas, -1)).flatten(1, 2)

    def _mean(self, per_token: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        sums, counts = (self._by_replica(each).sum(1) for each in (per_token * mask, mask))
        return sums / counts.clamp(min=1)

    def _weighted(self, means: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Microbatches weigh the same, or else by their tokens."""
        if self._recipe.calculate_per_token_loss:
            return (means * self._by_replica(mask).sum(1)).sum() / max(self._tokens, 1)
        return means.sum() / self._microbatches
