"""Re-run claims about what alignment training does to a model's weights."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deltaproof.api import checkpoints, trained
    from deltaproof.scanning.scan import scan

__all__ = ["checkpoints", "scan", "trained"]


def __getattr__(name: str) -> Any:
    """Every pytest run on the machine imports this package, so its names are loaded on first use."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("deltaproof.scanning.scan" if name == "scan" else "deltaproof.api"), name)
