"""The two ways of merging mixtures of HMMs: by default with soft membership, and greedily as in the paper."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ctq_spark.core.clusters import SIZE_PRIOR, Clusters, estimated, mixture_counts, priors
from ctq_spark.core.divergence import blocks
from ctq_spark.core.dwell import MISSING
from ctq_spark.core.merge import entropy_lost, log_evidence
from ctq_spark.core.recurrences import Counts, Views, expect
from ctq_spark.core.site_model import SiteModel

FIRST_PASSES = 6
PASSES = 3
"""EM passes after a merge, at the levels that may be kept. The levels above them get one."""
ENTROPY_VISITORS = 5000


def _tables(source: Counts | Clusters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return source.starts, source.transitions, source.stays[..., :MISSING]


def _evidence(site: SiteModel, tables: tuple[np.ndarray, ...]) -> np.ndarray:
    """[clusters]: the log marginal likelihood of each one's starts, transitions and dwell."""
    terms = [log_evidence(table, prior) for table, prior in zip(tables, priors(site), strict=True)]
    return terms[0] + terms[1].sum(1) + terms[2].sum(1)


def _size_evidence(visitors: np.ndarray) -> float:
    """Of the sizes, and of the K! numberings that give the same clustering."""
    return float(log_evidence(visitors, np.full(len(visitors), SIZE_PRIOR)) + gammaln(len(visitors) + 1))


def _pooled(counts: Counts, a: int, b: int) -> Counts:
    """Cluster `b` added to the earlier cluster `a`."""
    tables = [np.delete(table, b, 0) for table in counts[:-1]]
    for table, before in zip(tables, counts, strict=False):
        table[a] += before[b]
    return Counts._make([*tables, counts.log_likelihood])


def group_counts(site: SiteModel, views: Views, groups: np.ndarray) -> Counts:
    """The counts of each group of visitors under the site's parameters."""
    members = groups == np.unique(groups)[:, None]
    one = site.chains
    copies = {
        name: np.repeat(getattr(one, name), len(members), 0) for name in ("starts", "transitions", "stays", "own")
    }
    return expect(views, one._replace(**copies), members)


@dataclass(frozen=True)
class SoftLevel:
    """A mixture fitted by EM, with the counts and membership that it gives."""

    site: SiteModel
    views: Views
    max_clusters: int
    clusters: Clusters
    counts: Counts
    membership: np.ndarray

    @staticmethod
    def fitted(site: SiteModel, views: Views, max_clusters: int, counts: Counts, passes: int) -> "SoftLevel":
        for _ in range(passes):
            clusters = estimated(site, counts)
            counts, membership = mixture_counts(site, clusters, views)
        return SoftLevel(site, views, max_clusters, clusters, counts, membership)

    def __len__(self) -> int:
        return len(self.clusters)

    @cached_property
    def evidence(self) -> np.ndarray:
        return _evidence(self.site, _tables(self.counts))

    @cached_property
    def criterion(self) -> float:
        """Cheeseman-Stutz: the evidence of the expected counts, plus the observed less the complete log-likelihood."""
        pairs = zip(_tables(self.counts), _tables(self.clusters), strict=True)
        complete = sum((counts * np.log(chances)).sum() for counts, chances in pairs)
        complete += self.counts.visitors @ np.log(self.clusters.weights)
        evidence = self.evidence.sum() + _size_evidence(self.counts.visitors)
        return float(evidence + self.counts.log_likelihood[0] - complete)

    def merged(self) -> "SoftLevel":
        some = self.membership[:, :ENTROPY_VISITORS]
        gains = -entropy_lost(some) * self.membership.shape[1] / some.shape[1]
        sizes = self.counts.visitors + SIZE_PRIOR
        alone = self.evidence + gammaln(sizes)
        for a in range(len(self)):
            together = _evidence(self.site, tuple(table[a] + table[a + 1 :] for table in _tables(self.counts)))
            gains[a, a + 1 :] += together + gammaln(sizes[a] + sizes[a + 1 :] - SIZE_PRIOR) - alone[a] - alone[a + 1 :]
            gains[a, : a + 1] = -np.inf
        counts = _pooled(self.counts, *divmod(int(gains.argmax()), len(self)))
        passes = PASSES if len(self) - 1 <= self.max_clusters else 1
        return SoftLevel.fitted(self.site, self.views, self.max_clusters, counts, passes)


@dataclass(frozen=True)
class GreedyLevel:
    """The paper's loop: each visitor is in one cluster, and it merges the closest pair that raises the criterion."""

    site: SiteModel
    views: Views
    max_clusters: int
    groups: np.ndarray
    """int64 [visitors]"""
    counts: Counts
    evidence: np.ndarray
    stationary: np.ndarray
    gains: np.ndarray
    """[clusters, clusters]: the change in evidence, for the pairs that have been tried; otherwise NaN."""

    @staticmethod
    def singletons(site: SiteModel, views: Views, max_clusters: int) -> "GreedyLevel":
        groups = np.arange(views.n_visitors)
        counts = group_counts(site, views, groups)
        evidence, stationary = _evidence(site, _tables(counts)), estimated(site, counts).stationary(site)
        untried = np.full((len(groups), len(groups)), np.nan)
        return GreedyLevel(site, views, max_clusters, groups, counts, evidence, stationary, untried)

    def __len__(self) -> int:
        return len(self.evidence)

    @property
    def criterion(self) -> float:
        return float(self.evidence.sum() + _size_evidence(self.counts.visitors))

    def merged(self) -> "GreedyLevel | None":
        firsts, seconds = np.triu_indices(len(self), 1)
        order = np.argsort(np.vstack(list(blocks(self.stationary)))[firsts, seconds], kind="stable")
        firsts, seconds = firsts[order], seconds[order]
        sizes = self.counts.visitors
        pooling = gammaln(sizes[firsts] + sizes[seconds] + SIZE_PRIOR)
        pooling -= gammaln(sizes[firsts] + SIZE_PRIOR) + gammaln(sizes[seconds] + SIZE_PRIOR)
        pooling += _size_evidence(np.append(sizes[0] + sizes[1], sizes[2:])) - _size_evidence(sizes)
        pooling -= gammaln(sizes[0] + sizes[1] + SIZE_PRIOR) - gammaln(sizes[:2] + SIZE_PRIOR).sum()
        for pair in np.flatnonzero(~(self.gains[firsts, seconds] + pooling <= 0)):
            a, b = firsts[pair], seconds[pair]
            together = _evidence(self.site, tuple(table[[a]] + table[b] for table in _tables(self.counts)))[0]
            self.gains[a, b] = together - self.evidence[a] - self.evidence[b]
            if self.gains[a, b] + pooling[pair] > 0:
                return self._joined(a, b)
        return self._joined(firsts[0], seconds[0]) if len(self) > self.max_clusters else None

    def _joined(self, a: int, b: int) -> "GreedyLevel":
        groups = np.where(self.groups == b, a, self.groups - (self.groups > b))
        counts = _pooled(self.counts, a, b)
        model = estimated(self.site, Counts._make([*(table[[a]] for table in counts[:-1]), counts.log_likelihood]))
        refitted = expect(self.views, model.chains(self.site), (groups == a)[None])
        for table, new in zip(counts[:-1], refitted, strict=False):
            table[a] = new[0]
        evidence, stationary = np.delete(self.evidence, b), np.delete(self.stationary, b, 0)
        evidence[a] = _evidence(self.site, _tables(refitted))[0]
        stationary[a] = estimated(self.site, refitted).stationary(self.site)[0]
        gains = np.delete(np.delete(self.gains, b, 0), b, 1)
        gains[a] = gains[:, a] = np.nan
        return GreedyLevel(self.site, self.views, self.max_clusters, groups, counts, evidence, stationary, gains)
