"""The bootstrap's resamples. They depend on the sample's size alone, so any two bootstraps of one size are paired."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000


@lru_cache(maxsize=4)
def resample_weights(size: int) -> NDArray[np.float64]:
    """[resamples, size]: how many times each item is drawn."""
    draws = np.random.default_rng(size).integers(size, size=(RESAMPLES, size))
    return np.stack([np.bincount(row, minlength=size) for row in draws]).astype(float)
