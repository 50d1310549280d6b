"""Which chain each visitor follows: by EM [15-17], or by merging the closest chains [14] while the posterior rises."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaln, gammaln, logsumexp

from ctq_spark.core.divergence import blocks, with_logs
from ctq_spark.core.histories import UNKNOWN, Histories
from ctq_spark.core.merge import merge_down
from ctq_spark.core.ragged import run_offsets, run_starts
from ctq_spark.predictors.chain import Chain
from ctq_spark.predictors.settings import MixtureSettings
from ctq_spark.predictors.tallies import START, states_before

TOLERANCE = 1e-4
MOST_PASSES = 200
MOST_CHAINS = 32
LEAST_GAIN = 1e-9
MERGE_PRIOR = 10.0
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
    def of(histories: Histories, n_pages: int) -> "Clicks":
        """With a prior centred on popularity. One centred on these same clicks would make every visitor a class."""
        origins = states_before(histories).astype(np.int64)
        views = np.flatnonzero((origins != UNKNOWN) & (histories.pages >= 0))
        codes, pairs = np.unique(origins[views] << 32 | histories.pages[views], return_inverse=True)
        counts = csr_array(
            (np.ones(len(views)), (histories.view_visitors[views], pairs)), (histories.n_visitors, len(codes))
        )
        origins, pages = codes >> 32, codes.astype(np.int32)
        shares = np.bincount(histories.pages[views], minlength=n_pages) / max(len(views), 1)
        return Clicks(origins, pages, counts, shares[pages], MERGE_PRIOR)

    def centred_on(self, chain: Chain, prior: float) -> "Clicks":
        return replace(self, base=np.maximum(chain.probability(self.origins, self.pages), 1e-12), prior=prior)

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


class Classes:
    """A chain for each visitor, and what a merge of any two would bring. A class keeps the number of its first."""

    def __init__(self, clicks: Clicks) -> None:
        self.clicks, self.sums = clicks, clicks.counts.toarray()
        self.row_sums, self.sizes = clicks.row_sums(self.sums), np.ones(len(self.sums))
        self.rows, self.logs = with_logs(self._estimates(self.sums))
        self.own = np.einsum("ij,ij->i", self.rows, self.logs)
        self.divergences = np.vstack(list(blocks(self.rows))) / self.row_sums.shape[1]
        """The symmetrised KL divergence [14], as a mean over the rows in which anyone clicked."""
        self.gains = np.array([self._gains(a) for a in range(len(self.sums))])
        """The rise in the log posterior: Dirichlet-multinomial rows, and a Chinese-restaurant prior on the sizes."""

    def _estimates(self, sums: np.ndarray) -> np.ndarray:
        # Within a row, the pages that nobody went to keep their proportions, and so count as one.
        clicks = self.clicks
        unseen = np.maximum(1 - clicks.row_sums(clicks.base), 1e-12) / (1 + clicks.row_sums(sums) / clicks.prior)
        return np.hstack([np.exp(clicks.log_chains(sums)[0]), unseen])

    def _gains(self, a: int) -> np.ndarray:
        def pooling(counts: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
            # Only the cells in which `a` has counts change.
            cells = np.flatnonzero(counts[a])
            ours, theirs, pseudo = counts[a, cells], counts[:, cells] + pseudo[cells], pseudo[cells]
            return (gammaln(ours + theirs) - gammaln(theirs) - gammaln(ours + pseudo) + gammaln(pseudo)).sum(axis=1)

        prior, sizes = self.clicks.prior, np.maximum(self.sizes, 1)
        gains = pooling(self.sums, prior * self.clicks.base) - betaln(sizes[a], sizes)
        gains -= pooling(self.row_sums, np.full(self.row_sums.shape[1], prior))
        return np.where((self.sizes > 0) & (np.arange(len(sizes)) != a), gains, -np.inf)

    def merge(self, a: int, b: int) -> None:
        for totals in (self.sums, self.row_sums, self.sizes):
            totals[a], totals[b] = totals[a] + totals[b], 0
        self.rows[a], self.logs[a] = with_logs(self._estimates(self.sums[a]))
        self.own[a] = self.rows[a] @ self.logs[a]
        twice = self.own[a] + self.own - self.rows @ self.logs[a] - self.logs @ self.rows[a]
        self.divergences[a] = self.divergences[:, a] = twice / (2 * self.row_sums.shape[1])
        self.gains[a] = self.gains[:, a] = self._gains(a)
        self.gains[b] = self.gains[:, b] = -np.inf


@dataclass(frozen=True)
class _Level:
    classes: Classes
    """Shared by all the levels, and always at the newest."""
    labels: np.ndarray
    criterion: float = 0.0

    def __len__(self) -> int:
        return len(np.unique(self.labels))

    def merged(self) -> "_Level | None":
        """Joins the closest two chains whose merge raises the posterior."""
        distances = np.where(self.classes.gains > LEAST_GAIN, self.classes.divergences, np.inf)
        a, b = sorted(divmod(int(distances.argmin()), len(distances)))
        if np.isinf(distances.min()):
            return None
        criterion = self.criterion + self.classes.gains[a, b]
        self.classes.merge(a, b)
        return _Level(self.classes, np.where(self.labels == b, a, self.labels), criterion)


def fit_by_merging(clicks: Clicks, visitors: int) -> np.ndarray:
    """float64 [visitors, chains]: the first `visitors` who have clicked are merged, and the rest join by [15]."""
    distinct = np.diff(clicks.counts.indptr)
    chosen = np.flatnonzero(distinct > 1)[:visitors]
    chosen = chosen[np.cumsum(distinct[chosen]) <= MOST_MERGED_CLICKS]
    if not len(chosen):
        return np.ones((len(distinct), 1))
    best, _ = merge_down(_Level(Classes(clicks.take(chosen)), np.arange(len(chosen))), len(chosen))
    labels = np.unique(best.labels, return_inverse=True)[1]
    largest = np.argsort(-np.bincount(labels), kind="stable")[:MOST_CHAINS]
    membership = np.zeros((len(distinct), len(largest)))
    membership[chosen] = labels[:, None] == largest
    return np.where(membership.any(axis=1, keepdims=True), membership, em_pass(clicks, membership)[0])


def cluster_by_merging(histories: Histories, n_pages: int) -> np.ndarray:
    """int64 [visitors]: each visitor's class by the agglomerative method, with these histories as the whole site."""
    return fit_by_merging(Clicks.of(histories, n_pages), MixtureSettings().merge_visitors).argmax(axis=1)
