"""What a study and the plugin agree on."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:  # before 1.7, pluggy evaluates a hook's annotations unless they are quoted
    from deltaproof.report.description import Description


@pytest.hookspec(firstresult=True)
def pytest_deltaproof_description(config: pytest.Config) -> "Description | None":  # noqa: UP037
    """Describe the study that this run judges: its profile, its notices, and its tables and figures."""


def is_claim(item: pytest.Item) -> bool:
    """Whether a test uses our `claim` fixture, and not somebody else's of the same name."""
    return "deltaproof_claim" in getattr(item, "fixturenames", ())
