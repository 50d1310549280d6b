"""Sparse count tables: weights summed for each (key, page), where a key is any 64-bit number that names a context."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.core.ragged import offsets_of, owners, places, run_offsets, run_starts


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

    def keep(self, kept: np.ndarray) -> "CountTable":
        """Only the marked entries. Rows that are left empty go."""
        lengths = np.bincount(owners(self.offsets)[kept], minlength=len(self.keys))
        rows = lengths > 0
        return CountTable(
            self.keys[rows], offsets_of(lengths[rows]), self.pages[kept], self.weights[kept], self.totals[rows]
        )

    def capped(self, limit: int) -> "CountTable":
        """At most `limit` entries: the heaviest, and among equals those that lead their rows."""
        if len(self.pages) <= limit:
            return self
        kept = np.zeros(len(self.pages), bool)
        kept[np.lexsort((places(self.offsets), -self.weights[:, 0]))[:limit]] = True
        return self.keep(kept)


@kernel
def _sum_equal(keys: np.ndarray, pages: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = 4
    while (1 << bits) < 2 * len(keys):
        bits += 1
    slots = np.full(1 << bits, -1, np.int32)
    firsts = np.empty(len(keys), np.int64)
    sums = np.zeros(weights.shape)
    found = 0
    for i in range(len(keys)):
        mixed = (keys[i] * 0x2545F4914F6CDD1D + pages[i]) * 0x5851F42D4C957F2D
        slot = (mixed >> (64 - bits)) & (len(slots) - 1)
        while slots[slot] >= 0 and (keys[firsts[slots[slot]]] != keys[i] or pages[firsts[slots[slot]]] != pages[i]):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = found
            firsts[found] = i
            found += 1
        for column in range(weights.shape[1]):
            sums[slots[slot], column] += weights[i, column]
    return firsts[:found], sums[:found]


def summed(parts: Sequence[Entries]) -> Entries:
    """Each (key, page) once, with its weights added up in float64."""
    keys, pages, weights = (
        np.concatenate(column, dtype=dtype)
        for column, dtype in zip(zip(*parts, strict=True), (np.int64, np.int32, np.float64), strict=True)
    )
    firsts, sums = _sum_equal(keys, pages, weights)
    return Entries(keys[firsts], pages[firsts], sums)


@kernel
def _lead_rows(order: np.ndarray, offsets: np.ndarray, ranks: np.ndarray, per_row: int) -> np.ndarray:
    """From each row of `order`, the `per_row` entries of lowest rank, in order."""
    leaders = np.empty(len(order), np.int64)
    found = 0
    for row in range(len(offsets) - 1):
        members = order[offsets[row] : offsets[row + 1]]
        if len(members) > 1:
            members = members[np.argsort(ranks[members])][:per_row]
        for member in members:
            leaders[found] = member
            found += 1
    return leaders[:found]


def tabulate(parts: Sequence[Entries], per_row: int) -> CountTable:
    """The table of these entries, with the `per_row` heaviest pages of each key. Weights are not negative."""
    keys, pages, sums = summed(parts)
    weights = sums.astype(np.float32)
    order = np.argsort(keys)
    offsets = run_offsets(run_starts(keys[order]))
    # The bits of a positive float order as the float does, so one integer sorts by weight and then by page.
    ranks = pages - (np.ascontiguousarray(weights[:, 0]).view(np.int32).astype(np.int64) << 32)
    leaders = _lead_rows(order, offsets, ranks, per_row)
    return CountTable(
        keys[order[offsets[:-1]]],
        offsets_of(np.minimum(np.diff(offsets), per_row)),
        pages[leaders],
        weights[leaders],
        np.add.reduceat(sums[order], offsets[:-1]).astype(np.float32),
    )


def joined(tables: Sequence[CountTable]) -> CountTable:
    """One table from several that share no key."""
    keys = np.concatenate([table.keys for table in tables])
    lengths = np.concatenate([np.diff(table.offsets) for table in tables])
    rows = np.argsort(keys)
    entries = np.argsort(np.repeat(keys, lengths), kind="stable")
    return CountTable(
        keys[rows],
        offsets_of(lengths[rows]),
        np.concatenate([table.pages for table in tables])[entries],
        np.concatenate([table.weights for table in tables])[entries],
        np.concatenate([table.totals for table in tables])[rows],
    )
