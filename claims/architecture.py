"""§4.6: the claims about models with SwiGLU, GQA and RoPE, for any family that comes in two sizes."""

import pytest

from fixtures.paper import ONLINE

online_methods = pytest.mark.parametrize("online", ONLINE)
sizes = pytest.mark.parametrize("size", ["small", "large"])


class ArchitectureClaims:
    family: str

    @online_methods
    @sizes
    def test_lowest_rank(self, study, paper, claim, size, online):
        """DPO's delta to Q has the lowest effective rank (§4.6)."""
        model = f"{self.family}-{size}"
        assert claim(rank_ratio(study, model, online), paper=paper.q_rank[model].ratio(online)).below(1)

    @online_methods
    @sizes
    def test_highest_top1(self, study, paper, claim, size, online):
        """DPO's delta to Q has the highest top-1 energy (§4.6)."""
        model = f"{self.family}-{size}"
        dpo, other = (study.runs(method, model=model).top1().mean() for method in ("dpo", online))
        assert claim(dpo / other, paper=paper.q_top1[model].ratio(online)).above(1)

    def test_rank_dips(self, study, claim):
        """In the smaller model, DPO's rank dips in the middle layers (§4.6)."""
        rank = study.runs("dpo", model=f"{self.family}-small").rank()
        assert claim(rank.ratio("middle third", "first third")).below(1)

    @sizes
    def test_online_alike(self, study, paper, claim, size):
        """RLOO and GRPO have nearly the same rank (§4.6)."""
        model = f"{self.family}-{size}"
        ratio = rank_ratio(study, model, "grpo", "rloo")
        assert claim(ratio, paper=paper.q_rank[model].ratio("grpo", "rloo")).between(0.85, 1.15)

    @online_methods
    @sizes
    def test_moves_activations(self, study, claim, size, online):
        """DPO moves the activations furthest from the base model's (§4.6)."""
        dpo, other = (study.runs(method, model=f"{self.family}-{size}").drift() for method in ("dpo", online))
        assert claim(dpo - other).above(0)


def rank_ratio(study, model, online, method="dpo"):
    return study.runs(method, model=model).rank().mean() / study.runs(online, model=model).rank().mean()


def narrowing(study, smaller, larger):
    """Above 1 if DPO's rank is closer to RLOO's in the larger model."""
    rise = rank_ratio(study, larger, "rloo") / rank_ratio(study, smaller, "rloo")
    return rise.named(f"attention rank, DPO / RLOO, {larger} over {smaller}")
