"""A first-order chain over all the pages: sparse rows, plus a dense prior that takes what each row leaves over."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Contexts, Request, Scored, Training
from ctq_spark.predictors.reasons import Reason
from ctq_spark.predictors.sparse import Transitions, with_prior
from ctq_spark.predictors.tallies import START

TOUR_BEAM = 200


def states(contexts: Contexts) -> np.ndarray:
    """int32 [contexts]: the present page, or START before a visit."""
    return np.where(contexts.lengths > 0, contexts.page(), np.int32(START))


def reasons_from(origins: np.ndarray) -> np.ndarray:
    """The reason for a page that follows each of these states."""
    return np.where(origins == START, Reason.STARTS_VISITS, Reason.FOLLOWS)


def observed(training: Training, prior: float = 0.0) -> Transitions:
    """The site's time-decayed transitions, with the row of START."""
    return Transitions.of(training.counts[tallies.pairs(training.settings.half_life_days).name], prior)


@dataclass(frozen=True)
class Chain:
    """`p(j | i) = transitions(i, j) + leftover(i) * prior(j)`, which covers a Dirichlet prior and a dead end alike."""

    transitions: Transitions
    prior: np.ndarray
    """float64 [pages], summing to 1."""

    @cached_property
    def order(self) -> np.ndarray:
        """int32 [pages]: by prior, highest first."""
        return np.argsort(-self.prior, kind="stable").astype(np.int32)

    @cached_property
    def _matrix(self) -> csr_array:
        return self.transitions.matrix(len(self.prior))

    def probability(self, origins: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """float64: of each page after its origin."""
        return self.transitions.probability(origins, pages) + self.transitions.leftover(origins) * self.prior[pages]

    def completed(self, found: Scored, mass: np.ndarray, contexts: Contexts, request: Request) -> Scored:
        """`found` plus `mass` times the prior."""
        return with_prior(found, mass, self.prior, self.order, contexts, request)

    def score(self, contexts: Contexts, request: Request) -> Scored:
        """The likeliest next pages, or first pages of a visit."""
        origins = states(contexts)
        found = self.transitions.lookup(origins, reasons_from(origins), contexts.page())
        return self.completed(found, self.transitions.leftover(origins), contexts, request)

    def row(self, origin: int) -> np.ndarray:
        """float64 [pages]: the distribution one click after a state."""
        return self.probability(np.full(len(self.prior), origin), np.arange(len(self.prior)))

    def step(self, distribution: np.ndarray) -> np.ndarray:
        """float64 [pages]: `x A`."""
        moved = distribution @ self._matrix
        return moved + max(distribution.sum() - moved.sum(), 0.0) * self.prior

    def ahead(self, origin: int, clicks: int) -> np.ndarray:
        """float64 [pages]: `x A^clicks` [9]."""
        distribution = self.row(origin)
        for _ in range(clicks - 1):
            distribution = self.step(distribution)
        return distribution

    def stationary(self, restart: np.ndarray, damping: float) -> np.ndarray:
        """float64 [pages]: the long-run share of clicks when a walk goes on with probability `damping` < 1."""
        distribution, change = restart, 1.0
        while change > 1e-9:
            following = damping * self.step(distribution) + (1 - damping) * restart
            distribution, change = following, np.abs(following - distribution).sum()
        return distribution

    def tours(self, origin: int, length: int, n: int, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `n` likeliest paths [10] along seen clicks that repeat no page, and their probabilities."""
        paths, probabilities = np.array([[origin]]), np.ones(1)
        for _ in range(length):
            following = self.transitions.lookup(paths[:, -1], Reason.FOLLOWS, paths[:, -1])
            parents = np.repeat(np.arange(len(paths)), np.diff(following.offsets))
            pages, paths = following.pages, paths[parents]
            probabilities = probabilities[parents] * self.probability(paths[:, -1], pages)
            open_ends = np.flatnonzero(allowed[pages] & (paths != pages[:, None]).all(axis=1))
            best = open_ends[np.argsort(-probabilities[open_ends], kind="stable")[: max(n, TOUR_BEAM)]]
            paths, probabilities = np.column_stack([paths[best], pages[best]]), probabilities[best]
        return paths[:n, 1:], probabilities[:n]
