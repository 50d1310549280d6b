"""Arithmetic on one sparse vector of pages for each context. Each page keeps the reason of its largest term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ctq_spark.core.counts import CountTable, Entries, tabulate
from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.jit import kernel
from ctq_spark.core.ragged import offsets_of, owners, places, spans
from ctq_spark.predictors.base import Contexts, Request, Scored
from ctq_spark.predictors.reasons import Reason

# Below this, what a row of float32 probabilities lacks of 1 is rounding.
ROUNDING = 1e-6


def nothing(contexts: int) -> Scored:
    """No candidate for anyone."""
    none = np.zeros(0, np.int32)
    return Scored(np.zeros(contexts + 1, np.int64), none, np.zeros(0), np.zeros(0, np.int8), none)


def scaled(vectors: Scored, factors: np.ndarray | float) -> Scored:
    """Each context's vector times its factor."""
    lengths = np.diff(vectors.offsets)
    return vectors._replace(scores=vectors.scores * np.repeat(np.broadcast_to(factors, lengths.shape), lengths))


def merged(parts: Sequence[Scored], allowed: np.ndarray, keep: np.ndarray, maximum: bool = False) -> Scored:
    """The sum of the parts, or their maximum: the `keep` best `allowed` pages of each context, and any that tie."""
    firsts = offsets_of([len(part.pages) for part in parts])
    bounds = np.column_stack([part.offsets + first for part, first in zip(parts, firsts, strict=False)])
    pages, scores, reasons, subjects = (np.concatenate(column) for column in list(zip(*parts, strict=True))[1:])
    term_offsets = np.arange(len(bounds)) * len(parts)
    starts, stops = bounds[:-1].ravel(), bounds[1:].ravel()
    offsets, sums, sources = _combine(
        term_offsets, starts, stops, np.ones(len(starts)), pages, scores, allowed, keep, maximum
    )
    entries = sources[:, 1]
    return Scored(offsets, pages[entries], sums, reasons[entries], subjects[entries])


def with_prior(
    found: Scored, mass: np.ndarray, prior: np.ndarray, order: np.ndarray, contexts: Contexts, request: Request
) -> Scored:
    """`found` plus `mass` [contexts] times a dense `prior`, whose pages are listed best first in `order`."""
    wanted = request.wanted(contexts)
    reach = 2 * int(wanted.max(initial=1))
    while len(head := order[:reach][request.eligible[order[:reach]]]) < wanted.max(initial=0) and reach < len(order):
        reach *= 8
    offsets = offsets_of(np.where(mass > 0, np.minimum(wanted, len(head)), 0))
    pages = head[places(offsets)]
    reasons = np.full(len(pages), Reason.POPULAR, np.int8)
    alone = Scored(offsets, pages, prior[pages], reasons, np.full_like(pages, UNKNOWN))
    both = found._replace(scores=found.scores + mass[owners(found.offsets)] * prior[found.pages])
    return merged([both, scaled(alone, mass)], request.eligible, wanted, maximum=True)


@dataclass(frozen=True)
class Transitions:
    """For each key, the probabilities of its likeliest pages: weight over total, so a pruned row sums to under 1."""

    table: CountTable

    @staticmethod
    def of(table: CountTable, prior: float = 0.0) -> "Transitions":
        """From the first column of a table. `prior` is added to each total, and so is left for another model."""
        totals = table.totals[:, :1] + np.float32(prior)
        return Transitions(replace(table, weights=table.weights[:, :1].copy(), totals=totals))

    @staticmethod
    def summing(keys: np.ndarray, pages: np.ndarray, weights: np.ndarray, limit: int = 1_000_000) -> "Transitions":
        """From weights in any order, which may repeat a key and page."""
        kept = (weights > 0) & (keys >= 0)
        return Transitions(tabulate([Entries(keys[kept], pages[kept], weights[kept, None])], 200).capped(limit))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """float64 [entries]"""
        totals = self.table.totals[:, 0].astype(np.float64)
        return self.table.weights[:, 0] / np.repeat(totals, np.diff(self.table.offsets))

    @cached_property
    def entry_keys(self) -> np.ndarray:
        """int64 [entries]"""
        return np.repeat(self.table.keys, np.diff(self.table.offsets))

    @cached_property
    def _per_row(self) -> np.ndarray:
        """float64 [rows + 1, 2]: total and leftover. The last row is that of an unknown key."""
        left = 1 - np.bincount(owners(self.table.offsets), self.probabilities, len(self.table.keys))
        return np.vstack([np.column_stack([self.table.totals[:, 0], np.where(left > ROUNDING, left, 0)]), [0, 1]])

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        codes = owners(self.table.offsets) << 32 | self.table.pages
        order = np.argsort(codes)
        return np.append(codes[order], np.iinfo(np.int64).max), np.append(self.probabilities[order], 0.0)

    def support(self, keys: np.ndarray) -> np.ndarray:
        """float64: the total weight of each key; 0 if it is unknown."""
        return self._per_row[self.table.rows(keys), 0]

    def leftover(self, keys: np.ndarray) -> np.ndarray:
        """float64: the probability that each key's row gives to none of its pages; 1 if it is unknown."""
        return self._per_row[self.table.rows(keys), 1]

    def probability(self, keys: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """float64: of each page after its key; 0 if it is not in the row."""
        codes, probabilities = self._index
        asked = self.table.rows(keys) << 32 | pages
        found = np.searchsorted(codes, asked)
        return np.where(codes[found] == asked, probabilities[found], 0.0)

    def _bounds(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.table.rows(keys)
        return self.table.offsets[np.maximum(rows, 0)], self.table.offsets[rows + 1]

    def lookup(self, keys: np.ndarray, reason: Reason | np.ndarray, subjects: np.ndarray) -> Scored:
        """The row of each context's key, likeliest page first."""
        entries, offsets = spans(*self._bounds(keys))
        lengths = np.diff(offsets)
        reasons = np.repeat(np.broadcast_to(reason, lengths.shape).astype(np.int8), lengths)
        subjects = np.repeat(subjects.astype(np.int32), lengths)
        return Scored(offsets, self.table.pages[entries], self.probabilities[entries], reasons, subjects)

    def advance(self, vectors: Scored, allowed: np.ndarray, keep: np.ndarray) -> Scored:
        """Each vector over the keys times this matrix, cut down as `merged` does."""
        starts, stops = self._bounds(vectors.pages)
        offsets, sums, sources = _combine(
            vectors.offsets, starts, stops, vectors.scores, self.table.pages, self.probabilities, allowed, keep, False
        )
        terms, entries = sources.T
        return Scored(offsets, self.table.pages[entries], sums, vectors.reasons[terms], vectors.subjects[terms])

    def clicks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The key, page and weight of every entry whose key is a page."""
        kept = self.entry_keys >= 0
        return self.entry_keys[kept], self.table.pages[kept], self.table.weights[kept, 0].astype(np.float64)

    def matrix(self, n_pages: int) -> csr_array:
        """Sparse [pages, pages]: the rows whose key is a page."""
        kept = self.entry_keys >= 0
        return csr_array((self.probabilities[kept], (self.entry_keys[kept], self.table.pages[kept])), (n_pages,) * 2)


@kernel
def _combine(
    term_offsets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    factors: np.ndarray,
    pages: np.ndarray,
    values: np.ndarray,
    allowed: np.ndarray,
    keep: np.ndarray,
    maximum: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A term is a range of entries times a factor. Gives offsets, sums, and each sum's largest (term, entry)."""
    offsets = np.zeros(len(term_offsets), np.int64)
    sums, sources = np.empty(256), np.empty((256, 2), np.int64)
    slots = np.zeros(len(allowed), np.int32)
    totals, largest, best = np.empty(len(allowed) + 1), np.empty(len(allowed) + 1), np.empty(len(allowed) + 1)
    origins = np.empty((len(allowed) + 1, 2), np.int64)
    end = 0
    for context in range(len(offsets) - 1):
        used = 0
        for term in range(term_offsets[context], term_offsets[context + 1]):
            for entry in range(starts[term], stops[term]):
                page, value = pages[entry], factors[term] * values[entry]
                if not (allowed[page] and value > 0):
                    continue
                slot = slots[page]
                if slot == 0:
                    used += 1
                    slot = slots[page] = used
                    totals[slot] = largest[slot] = 0.0
                if value > largest[slot]:
                    largest[slot], origins[slot, 0], origins[slot, 1] = value, term, entry
                totals[slot] = largest[slot] if maximum else totals[slot] + value

        least, wanted = 0.0, keep[context]
        if used > wanted > 0:
            best[:wanted] = 0.0
            for slot in range(1, used + 1):
                place = wanted - 1
                if totals[slot] > best[place]:
                    while place > 0 and totals[slot] > best[place - 1]:
                        best[place] = best[place - 1]
                        place -= 1
                    best[place] = totals[slot]
            least = best[wanted - 1]

        if end + used > len(sums):
            old_sums, old_sources = sums, sources
            sums, sources = np.empty(2 * (end + used)), np.empty((2 * (end + used), 2), np.int64)
            for i in range(end):
                sums[i], sources[i, 0], sources[i, 1] = old_sums[i], old_sources[i, 0], old_sources[i, 1]
        for slot in range(1, used + 1):
            slots[pages[origins[slot, 1]]] = 0
            if totals[slot] >= least:
                sums[end], sources[end, 0], sources[end, 1] = totals[slot], origins[slot, 0], origins[slot, 1]
                end += 1
        offsets[context + 1] = end
    return offsets, sums[:end], sources[:end]
