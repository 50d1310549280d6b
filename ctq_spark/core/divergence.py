"""The symmetric KL divergence between profiles, which are rows of positive shares [21-22].

With `h = sum(a * log a)`, `D(a, b) = (h_a + h_b - a . log b - log a . b) / 2`: one matrix product for many pairs.
"""

from collections.abc import Iterator

import numpy as np

from ctq_spark.core.jit import vector_kernel
from ctq_spark.core.ragged import offsets_of, spans

TILE_ROWS, TILE_COLUMNS = 512, 512


def distinct(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order of first appearance, and the place of each profile among them."""
    rows = np.ascontiguousarray(profiles)
    keys = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return rows[firsts[order]], np.argsort(order)[inverse]


def with_logs(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The profiles in float64, and their logarithms."""
    shares = np.array(profiles, np.float64, order="C")
    return shares, np.log(shares)


def blocks(profiles: np.ndarray, rows: int = 256) -> Iterator[np.ndarray]:
    """The whole matrix in float64, `rows` rows at a time."""
    shares, logs = with_logs(profiles)
    own = np.einsum("ij,ij->i", shares, logs)
    for start in range(0, len(shares), rows):
        block = slice(start, start + rows)
        yield np.maximum(own[block, None] + own - shares[block] @ logs.T - logs[block] @ shares.T, 0) / 2


@vector_kernel
def between(shares: np.ndarray, logs: np.ndarray, a: int, b: int) -> float:
    """The divergence of two rows, in a form that has no cancellation."""
    total = 0.0
    for i in range(shares.shape[1]):
        total += (shares[a, i] - shares[b, i]) * (logs[a, i] - logs[b, i])
    return total / 2


def nearest(profiles: np.ndarray, start: int, stop: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest `k` other rows (or all) to each of rows `[start, stop)`: indices and divergences, nearest first.

    Products in float32 only rule pairs out, with a margin for their rounding. The rest are scored in float64.
    """
    shares, logs = with_logs(profiles)
    stop, k = min(stop, len(shares)), max(min(k, len(shares) - 1), 0)
    indices, divergences = np.zeros((stop - start, k), np.int64), np.full((stop - start, k), np.inf)
    if k == 0:
        return indices, divergences
    own = np.einsum("ij,ij->i", shares, logs)
    left = np.hstack([shares[start:stop], logs[start:stop], np.ones((stop - start, 1))], dtype=np.float32)
    right = np.hstack([logs, shares, -own[:, None]], dtype=np.float32)
    margin = 3 * (left.shape[1] + 2) * 2.0**-24 * -logs.min()
    space = np.empty(TILE_ROWS * TILE_COLUMNS, np.float32)
    for row in range(0, stop - start, TILE_ROWS):
        rows = slice(row, row + TILE_ROWS)
        for column in range(0, len(right), TILE_COLUMNS):
            ours, theirs = left[rows], right[column : column + TILE_COLUMNS]
            tile = np.matmul(ours, theirs.T, out=space[: len(ours) * len(theirs)].reshape(len(ours), -1))
            _keep_nearest(tile, start + row, column, shares, logs, own, margin, indices[rows], divergences[rows])
    return indices, divergences


@vector_kernel
def _keep_nearest(
    tile: np.ndarray,
    first_row: int,
    first_column: int,
    shares: np.ndarray,
    logs: np.ndarray,
    own: np.ndarray,
    margin: float,
    indices: np.ndarray,
    divergences: np.ndarray,
) -> None:
    """`tile` holds `h_a - 2 D(a, b)`, roughly."""
    last = indices.shape[1] - 1
    for row in range(tile.shape[0]):
        a = first_row + row
        bar = np.float32(own[a] - 2 * divergences[row, last] - margin)
        passes = False
        for column in range(tile.shape[1]):
            passes |= tile[row, column] > bar
        if not passes:
            continue
        for column in range(tile.shape[1]):
            b = first_column + column
            if tile[row, column] > bar and a != b:
                divergence, place = between(shares, logs, a, b), last
                if divergence < divergences[row, last]:
                    while place and divergences[row, place - 1] > divergence:
                        divergences[row, place] = divergences[row, place - 1]
                        indices[row, place] = indices[row, place - 1]
                        place -= 1
                    indices[row, place], divergences[row, place] = b, divergence
                    bar = np.float32(own[a] - 2 * divergences[row, last] - margin)


def visitor_neighbours(
    inverse: np.ndarray, indices: np.ndarray, divergences: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(visitor, neighbour, divergence) for each visitor's nearest `k` others, from those of the distinct profiles.

    Visitors are places in `inverse`. Those who share a profile come first, at zero.
    """
    k = min(k, len(inverse) - 1)
    if k <= 0:
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    sizes = np.bincount(inverse)
    members, firsts = np.argsort(inverse, kind="stable"), offsets_of(sizes)
    # A profile's k + 1 nearest visitors hold the nearest k of each visitor who has it.
    sources = np.column_stack([np.arange(len(sizes)), indices])
    taken = np.diff(np.minimum(sizes[sources].cumsum(1), k + 1), prepend=0).ravel()
    starts = firsts[sources.ravel()]
    found = members[spans(starts, starts + taken)[0]].reshape(-1, k + 1)[inverse]
    distances = np.repeat(np.column_stack([np.zeros(len(sizes)), divergences]), taken).reshape(-1, k + 1)[inverse]
    visitors = np.arange(len(inverse))
    kept = found != visitors[:, None]
    kept[kept.all(1), k] = False
    return np.repeat(visitors, k), found[kept], distances[kept]
