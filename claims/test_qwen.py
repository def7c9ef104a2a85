"""§4.6 on Qwen3-0.6B ("small") and Qwen3-4B ("large")."""

import pytest

from claims.architecture import ArchitectureClaims, narrowing


class TestQwen(ArchitectureClaims):
    family = "qwen"

    @pytest.mark.parametrize(("smaller", "larger"), [("gpt2", "qwen-small"), ("qwen-small", "qwen-large")])
    def test_gap_narrows(self, study, paper, claim, smaller, larger):
        """The gap in rank narrows as the model grows (§4.6).

        At 4B the paper's gap is 3%, which three seeds are unlikely to settle even if it is real.
        """
        rise = paper.q_rank[larger].ratio("rloo") / paper.q_rank[smaller].ratio("rloo")
        assert claim(narrowing(study, smaller, larger), paper=rise).above(1)
