"""Dwell: the bins that the likelihood sees, and the de-noised means that weight the stationary distribution."""

import numpy as np

from ctq_spark.core.jit import kernel

EDGES = np.array([2, 4, 8, 16, 32, 64, 128, 256], np.float32)
"""Seconds at which one bin ends and the next begins."""
BINS = len(EDGES) + 1
MISSING = BINS
"""The bin of a view with no dwell."""
SHORTEST = 0.5
MOMENT_PRIOR = 3.0
"""The wider population's moments count as this many views."""


def binned(dwell: np.ndarray) -> np.ndarray:
    """uint8: the bin of each dwell. The edges double, so it is the binary exponent."""
    exponents = np.frexp(np.clip(dwell, 1, EDGES[-1]))[1]
    return np.where(dwell < 0, MISSING, exponents - 1).astype(np.uint8)


@kernel
def denoise(mean: float, square: float) -> float:
    """The mean of the exponential part of exponential plus chi-square dwell, from its first two moments [16-20].

    With variance v it is `1 + sqrt(v - 2 mean + 1)`, held between half a second and the observed mean.
    """
    return max(SHORTEST, min(mean, 1 + np.sqrt(max(0.0, square - mean * mean - 2 * mean + 1))))


def denoised(moments: np.ndarray) -> np.ndarray:
    """`denoise` of each (mean, mean square) on the last axis."""
    return np.array([denoise(*pair) for pair in moments.reshape(-1, 2)]).reshape(moments.shape[:-1])


def constrained(moments: np.ndarray) -> np.ndarray:
    """bool: where the root is not real or lies outside its bounds, so that the constraint decides."""
    mean, square = moments[..., 0], moments[..., 1]
    radicand = square - mean * mean - 2 * mean + 1
    return (radicand < 0) | (1 + np.sqrt(np.abs(radicand)) > mean)


def shrunk_moments(sums: np.ndarray, toward: np.ndarray) -> np.ndarray:
    """(mean, mean square) from sums of (1, dwell, dwell squared), drawn toward other moments."""
    return (sums[..., 1:] + MOMENT_PRIOR * toward) / (sums[..., :1] + MOMENT_PRIOR)
