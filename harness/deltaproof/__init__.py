"""Re-run claims about what alignment training does to a model's weights."""

# Every pytest run on the machine imports this package, so its names are loaded on first use.
lazy from deltaproof.api import checkpoints, trained
lazy from deltaproof.scanning.scan import scan
lazy from deltaproof.train.methods import method

__all__ = ["checkpoints", "method", "scan", "trained"]
