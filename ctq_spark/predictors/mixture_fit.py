"""Which chain each visitor follows: by EM [15-17], or by merging the closest chains [14] while the posterior rises."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln, logsumexp

from ctq_spark.core.counts import Entries, tabulate
from ctq_spark.core.divergence import blocks
from ctq_spark.core.histories import UNKNOWN, Histories
from ctq_spark.core.merge import merge_down
from ctq_spark.core.ragged import run_offsets, run_starts
from ctq_spark.predictors.chain import Chain
from ctq_spark.predictors.settings import MixtureSettings
from ctq_spark.predictors.sparse import Transitions
from ctq_spark.predictors.tallies import START, states_before

TOLERANCE = 1e-4
MOST_PASSES = 200
MOST_CHAINS = 32
MOST_MERGED_CLICKS = 10_000


@dataclass(frozen=True)
class Clicks:
    """How often each visitor made each of the distinct clicks, and the Dirichlet prior of a chain's rows."""

    origins: np.ndarray
    """int64 [pairs], ascending: a page or START."""
    pages: np.ndarray
    """int32 [pairs]"""
    counts: csr_array
    """[visitors, pairs]"""
    base: np.ndarray
    """float64 [pairs]: the mean of the prior."""
    prior: float
    """The weight of the prior in each row."""

    @staticmethod
    def of(histories: Histories, chain: Chain, prior: float) -> "Clicks":
        origins = states_before(histories).astype(np.int64)
        views = np.flatnonzero((origins != UNKNOWN) & (histories.pages >= 0))
        codes, pairs = np.unique(origins[views] << 32 | histories.pages[views], return_inverse=True)
        counts = csr_array(
            (np.ones(len(views)), (histories.view_visitors[views], pairs)), (histories.n_visitors, len(codes))
        )
        origins, pages = codes >> 32, codes.astype(np.int32)
        return Clicks(origins, pages, counts, np.maximum(chain.probability(origins, pages), 1e-12), prior)

    @cached_property
    def row_offsets(self) -> np.ndarray:
        return run_offsets(run_starts(self.origins))

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """From [..., pairs] to [..., origins]."""
        return np.add.reduceat(values, self.row_offsets[:-1], axis=-1)

    def log_chains(self, sums: np.ndarray) -> tuple[np.ndarray, float]:
        """From counts [chains, pairs]: the log of the estimates [7], and their log prior up to a constant."""
        gains = np.log1p(sums / (self.prior * self.base))
        spreads = np.log1p(self.row_sums(sums) / self.prior)
        logs = np.log(self.base) + gains - np.repeat(spreads, np.diff(self.row_offsets), axis=-1)
        return logs, self.prior * float((gains @ self.base).sum() - spreads.sum())

    def evidence(self, sums: np.ndarray) -> np.ndarray:
        """From counts [..., pairs]: the log marginal likelihood of a chain that made them."""
        pseudo = self.prior * self.base
        rows = gammaln(self.prior) - gammaln(self.prior + self.row_sums(sums))
        return (gammaln(sums + pseudo) - gammaln(pseudo)).sum(axis=-1) + rows.sum(axis=-1)

    def divergences(self, sums: np.ndarray) -> np.ndarray:
        """[chains, chains]: the symmetrised KL divergence [14], as a mean over the rows in which anyone clicked."""
        # Within a row, the pages that nobody went to keep their proportions, and so count as one.
        unseen = np.maximum(1 - self.row_sums(self.base), 1e-12) / (1 + self.row_sums(sums) / self.prior)
        rows = np.hstack([np.exp(self.log_chains(sums)[0]), unseen])
        return np.vstack(list(blocks(rows))) / unseen.shape[1]

    def take(self, visitors: np.ndarray) -> "Clicks":
        """These visitors, and only the pairs that they made."""
        counts = self.counts[visitors]
        pairs = np.unique(counts.indices)
        return Clicks(self.origins[pairs], self.pages[pairs], counts[:, pairs], self.base[pairs], self.prior)

    def unordered(self) -> "Clicks":
        """The same views with their order forgotten: all follow one state."""
        pages, columns = np.unique(self.pages, return_inverse=True)
        counts = self.counts @ csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns)))
        views = counts.sum(axis=0)
        return Clicks(np.full(len(pages), START), pages, counts, views / views.sum(), self.prior)


def class_shares(membership: np.ndarray) -> np.ndarray:
    """float64 [chains], with one imagined visitor in each."""
    sizes = membership.sum(axis=0) + 1
    return sizes / sizes.sum()


def em_pass(clicks: Clicks, membership: np.ndarray) -> tuple[np.ndarray, float]:
    """An M-step [16-17] and an E-step [15]: the new membership [visitors, chains], and the log posterior."""
    logs, log_prior = clicks.log_chains((clicks.counts.T @ membership).T)
    log_shares = np.log(class_shares(membership))
    joint = clicks.counts @ logs.T + log_shares
    totals = logsumexp(joint, axis=1, keepdims=True)
    return np.exp(joint - totals), float(totals.sum() + log_prior + log_shares.sum())


def _climb(clicks: Clicks, membership: np.ndarray) -> tuple[np.ndarray, float]:
    objective = -np.inf
    for _ in range(MOST_PASSES):
        previous = objective
        membership, objective = em_pass(clicks, membership)
        if objective - previous < TOLERANCE * abs(objective):
            break
    return membership, objective


def fit_by_em(clicks: Clicks, chains: int) -> np.ndarray:
    """float64 [visitors, chains]: the better of a random start, and one from which pages visitors view."""
    random = np.eye(chains)[np.random.default_rng(0).integers(chains, size=clicks.counts.shape[0])]
    if not len(clicks.pages):
        return random
    starts = (random, _climb(clicks.unordered(), random)[0])
    return max((_climb(clicks, start) for start in starts), key=lambda fitted: fitted[1])[0]


@dataclass(frozen=True)
class _Classes:
    """A level of the merge."""

    clicks: Clicks
    labels: np.ndarray
    """int64 [visitors]"""
    sums: np.ndarray
    """float64 [classes, pairs]"""
    criterion: float = 0.0

    def __len__(self) -> int:
        return len(self.sums)

    def merged(self) -> "_Classes | None":
        """Joins the closest two chains whose merge raises the posterior, under a Chinese-restaurant prior on sizes."""
        sizes = np.bincount(self.labels)
        firsts, seconds = np.triu_indices(len(self), 1)
        for pair in np.argsort(self.clicks.divergences(self.sums)[firsts, seconds], kind="stable"):
            a, b = firsts[pair], seconds[pair]
            both = self.sums[a] + self.sums[b]
            terms = self.clicks.evidence(np.array([both, self.sums[a], self.sums[b]]))
            gain = (terms + gammaln([sizes[a] + sizes[b], sizes[a], sizes[b]])) @ [1, -1, -1]
            if gain > 0:
                sums = np.delete(self.sums, b, axis=0)
                sums[a] = both
                labels = np.where(self.labels == b, a, self.labels - (self.labels > b))
                return _Classes(self.clicks, labels, sums, self.criterion + gain)
        return None


def fit_by_merging(clicks: Clicks, visitors: int) -> np.ndarray:
    """float64 [visitors, chains]: the first `visitors` who have clicked are merged, and the rest join by [15]."""
    distinct = np.diff(clicks.counts.indptr)
    chosen = np.flatnonzero(distinct > 1)[:visitors]
    chosen = chosen[np.cumsum(distinct[chosen]) <= MOST_MERGED_CLICKS]
    if not len(chosen):
        return np.ones((len(distinct), 1))
    some = clicks.take(chosen)
    labels = merge_down(_Classes(some, np.arange(len(chosen)), some.counts.toarray()), len(chosen))[0].labels
    largest = np.argsort(-np.bincount(labels), kind="stable")[:MOST_CHAINS]
    membership = np.zeros((len(distinct), len(largest)))
    membership[chosen] = labels[:, None] == largest
    return np.where(membership.any(axis=1, keepdims=True), membership, em_pass(clicks, membership)[0])


def cluster_by_merging(histories: Histories, n_pages: int, settings: MixtureSettings | None = None) -> np.ndarray:
    """int64 [visitors]: each visitor's class by the agglomerative method, with these histories as the whole site."""
    settings = settings or MixtureSettings()
    views = np.bincount(histories.pages[histories.pages >= 0], minlength=n_pages)
    origins = states_before(histories)
    known = (origins != UNKNOWN) & (histories.pages >= 0)
    table = tabulate([Entries(origins[known], histories.pages[known], np.ones((known.sum(), 1)))], n_pages)
    clicks = Clicks.of(histories, Chain(Transitions.of(table, 1.0), views / views.sum()), settings.prior)
    return fit_by_merging(clicks, settings.merge_visitors).argmax(axis=1)
