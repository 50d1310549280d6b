"""Lists of lists held flat: list `i` is `values[offsets[i]:offsets[i + 1]]`."""

import numpy as np
from numpy.typing import ArrayLike


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """The offsets of lists with these lengths."""
    lengths = np.asarray(lengths)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def owners(offsets: np.ndarray) -> np.ndarray:
    """For each value, the list that holds it."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def places(offsets: np.ndarray) -> np.ndarray:
    """For each value, its place in its list, from 0."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the ranges `[start, stop)` laid end to end, and the offsets of the ranges among them."""
    offsets = offsets_of(stops - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts), offsets


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """True at the first row, and at each row that differs from the one before it in any column."""
    changed = np.ones(len(columns[0]), bool)
    changed[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return changed


def run_offsets(starts: np.ndarray) -> np.ndarray:
    """The offsets of the lists that begin wherever `starts` is true."""
    return np.append(np.flatnonzero(starts), len(starts))
