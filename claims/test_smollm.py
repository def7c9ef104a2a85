"""§4.6's claims on SmolLM2-135M ("small") and 360M ("large"), which the paper did not train."""

import pytest

from claims.architecture import ArchitectureClaims, narrowing


class TestSmolLM(ArchitectureClaims):
    family = "smollm"

    @pytest.mark.parametrize("size", ["large"])
    def test_gap_narrows(self, study, claim, size):
        """The gap in rank narrows as the model grows (§4.6)."""
        assert claim(narrowing(study, "smollm-small", f"smollm-{size}")).above(1)
