"""Sparse count tables: weights summed for each (key, page), where a key is any 64-bit number that names a context."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from ctq_spark.core.jit import kernel
from ctq_spark.core.ragged import offsets_of, owners, places, spans

MOST_HALVINGS = 100
"""Weights are stored as float32, where an old view must not round to nothing."""


class Entries(NamedTuple):
    """Weights still to be summed. The first column of weights decides what survives pruning."""

    keys: np.ndarray
    """int64 [entries]"""
    pages: np.ndarray
    """int32 [entries]"""
    weights: np.ndarray
    """float [entries, columns]"""


@dataclass(frozen=True)
class CountTable:
    """One row for each key, holding its heaviest pages first."""

    keys: np.ndarray
    """int64 [rows], ascending."""
    offsets: np.ndarray
    """int64 [rows + 1]"""
    pages: np.ndarray
    """int32 [entries]"""
    weights: np.ndarray
    """float32 [entries, columns]"""
    totals: np.ndarray
    """float32 [rows, columns]: the sums of each row before pruning."""

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """The row of each key, or -1."""
        if not len(self.keys):
            return np.full(np.shape(keys), -1, np.int64)
        found = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[found] == keys, found, -1)

    def entries(self) -> Entries:
        return Entries(np.repeat(self.keys, np.diff(self.offsets)), self.pages, self.weights)

    def aged(self, seconds: float, half_lives: Sequence[float]) -> "CountTable":
        """The table so much later, if its columns decay with these half-lives."""
        decay = np.exp2(-seconds / np.array(half_lives)).astype(np.float32)
        weights, totals = (
            np.maximum(sums * decay, np.minimum(sums, 2.0**-MOST_HALVINGS)) for sums in (self.weights, self.totals)
        )
        return replace(self, weights=weights, totals=totals)

    def keep(self, kept: np.ndarray) -> "CountTable":
        """Only the marked entries. Rows that are left empty go."""
        lengths = np.bincount(owners(self.offsets)[kept], minlength=len(self.keys))
        rows = lengths > 0
        weights, totals = self.weights.compress(kept, axis=0), self.totals.compress(rows, axis=0)
        return CountTable(self.keys[rows], offsets_of(lengths[rows]), self.pages[kept], weights, totals)

    def capped(self, limit: int) -> "CountTable":
        """At most `limit` entries: the heaviest, and among equals those that lead their rows."""
        if len(self.pages) <= limit:
            return self
        weights = self.weights[:, 0]
        least = np.partition(weights, -limit)[-limit] if limit else np.inf
        kept, equal = weights > least, np.flatnonzero(weights == least)
        kept[equal[np.argsort(places(self.offsets)[equal], kind="stable")[: limit - kept.sum()]]] = True
        return self.keep(kept)


class Sums(NamedTuple):
    """Each (key, page) once, in rows that share a key."""

    keys: np.ndarray
    offsets: np.ndarray
    pages: np.ndarray
    weights: np.ndarray
    """float64 [entries, columns]"""

    def entries(self, first: int = 0, stop: int | None = None) -> Entries:
        """Those of a range of rows."""
        offsets = self.offsets[first : None if stop is None else stop + 1]
        span = slice(offsets[0], offsets[-1])
        return Entries(np.repeat(self.keys[first:stop], np.diff(offsets)), self.pages[span], self.weights[span])


def summed(parts: Sequence[Entries], rank: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Sums:
    """The weights added up, with the rows in order of their keys' `rank`."""
    keys, pages, weights = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    encoded = pa.array(keys, pa.int64()).dictionary_encode()
    distinct, codes = encoded.dictionary.to_numpy(), np.array(encoded.indices)
    rows = np.argsort(rank(distinct))
    offsets = offsets_of(np.bincount(codes, minlength=len(rows))[rows])
    starts = np.empty_like(rows)
    starts[rows] = offsets[:-1]
    pages, weights = np.array(pages, np.int32), np.require(weights, np.float64, ["C", "W"])
    # numpy asks for huge pages, and numba does not.
    order, sums = np.empty(len(codes), np.int32), (np.empty_like(pages), np.empty_like(weights))
    _sum_rows(codes, starts, order, offsets, pages, weights, np.full(pages.max(initial=0) + 1, -1, np.int32), *sums)
    return Sums(distinct[rows], offsets, *(column[: offsets[-1]] for column in sums))


@kernel
def _sum_rows(
    codes: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    offsets: np.ndarray,
    pages: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    found_pages: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sorts the entries into rows, then adds up one row at a time. `offsets` ends as those of the sums."""
    for entry in range(len(codes)):
        order[starts[codes[entry]]] = entry
        starts[codes[entry]] += 1
    start = found = 0
    for row in range(1, len(offsets)):
        first = found
        for entry in order[start : offsets[row]]:
            page = pages[entry]
            is_new = slots[page] < first
            slot = slots[page] = found if is_new else slots[page]
            found_pages[slot] = page
            for column in range(weights.shape[1]):
                sums[slot, column] = weights[entry, column] + (0.0 if is_new else sums[slot, column])
            found += is_new
        start, offsets[row] = offsets[row], found


@kernel
def _lead_rows(offsets: np.ndarray, ranks: np.ndarray, per_row: int) -> np.ndarray:
    """From each row, the `per_row` entries of lowest rank, in order."""
    leaders = np.empty(len(ranks), np.int64)
    end = 0
    for row in range(len(offsets) - 1):
        first = end
        for entry in range(offsets[row], offsets[row + 1]):
            if end - first < per_row:
                end += 1
            elif ranks[entry] > ranks[leaders[end - 1]]:
                continue
            place = end - 1
            while place > first and ranks[leaders[place - 1]] > ranks[entry]:
                leaders[place] = leaders[place - 1]
                place -= 1
            leaders[place] = entry
    return leaders[:end]


def tabulate(parts: Sequence[Entries], per_row: int) -> CountTable:
    """The table of these entries, with the `per_row` heaviest pages of each key. Weights are not negative."""
    keys, offsets, pages, sums = summed(parts)
    # The bits of a positive float order as the float does, so one integer sorts by weight and then by page.
    ranks = pages - (sums[:, 0].astype(np.float32).view(np.int32).astype(np.int64) << 32)
    leaders = _lead_rows(offsets, ranks, per_row)
    adding = sparse.csr_array((np.ones(len(pages)), np.arange(len(pages)), offsets), (len(keys), len(pages)))
    return CountTable(
        keys,
        offsets_of(np.minimum(np.diff(offsets), per_row)),
        pages[leaders],
        sums.take(leaders, axis=0).astype(np.float32),
        (adding @ sums).astype(np.float32),
    )


def added(tables: Sequence[CountTable], per_row: int) -> CountTable:
    """The sum of tables that may share keys. What they had pruned stays in the totals."""
    totals = summed([Entries(table.keys, np.zeros(len(table.keys), np.int32), table.totals) for table in tables])
    return replace(tabulate([table.entries() for table in tables], per_row), totals=totals.weights.astype(np.float32))


def joined(tables: Sequence[CountTable]) -> CountTable:
    """One table from several that share no key."""
    keys = np.concatenate([table.keys for table in tables])
    offsets = offsets_of(np.concatenate([np.diff(table.offsets) for table in tables]))
    rows = np.argsort(keys)
    entries, offsets = spans(offsets[rows], offsets[rows + 1])
    return CountTable(
        keys[rows],
        offsets,
        np.concatenate([table.pages for table in tables])[entries],
        np.concatenate([table.weights for table in tables]).take(entries, axis=0),
        np.concatenate([table.totals for table in tables]).take(rows, axis=0),
    )
