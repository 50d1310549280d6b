"""The site HMM, whose states are the interests that every other model shares, and its Baum-Welch steps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctq_spark.core.dwell import BINS, MISSING, denoised, shrunk_moments
from ctq_spark.core.recurrences import Chains, Counts, Views, expect

ROW_PRIOR = 1.0
"""Pseudo-counts spread evenly over the starts, and over each row of transitions."""
PAGE_PRIOR = 0.3
"""Pseudo-views of each page, spread by its affinity."""
RAREST_ENDING = 1e-3


@dataclass(frozen=True)
class SiteModel:
    """Dwell is measured for each interest, but is no part of this model's likelihood."""

    starts: np.ndarray
    """float64 [interests]"""
    transitions: np.ndarray
    """float64 [interests, interests]"""
    support: np.ndarray
    """uint8 [pages, WIDTH]: the interests that can emit each page."""
    affinity: np.ndarray
    """float32 [pages, WIDTH]: the prior share of each; zero for a slot that is not in use."""
    emissions: np.ndarray
    """float32 [pages, WIDTH]: P(page | that interest)."""
    viewed: np.ndarray
    """bool [pages]: seen in training."""
    occupancy: np.ndarray
    """float64 [interests]: share of views."""
    stays: np.ndarray
    """float64 [interests, BINS]: the distribution of dwell."""
    moments: np.ndarray
    """float64 [interests, 2]: the mean and mean square of dwell."""
    ending: float
    """The share of views that end a session."""
    idle_seconds: float
    lineage: int = 0
    """Equal for models whose interests correspond, because they were warm-started from one seeding."""
    seeded_views: int = 0
    """How many views that seeding saw."""

    @property
    def n_interests(self) -> int:
        return len(self.starts)

    @property
    def chains(self) -> Chains:
        no_dwell = np.ones((1, self.n_interests, BINS + 1))
        return Chains(
            self.starts[None], self.transitions[None], no_dwell, self.emissions[None, :0], self.emissions, self.support
        )

    @cached_property
    def dwell(self) -> np.ndarray:
        """float64 [interests]: de-noised mean seconds."""
        return denoised(self.moments)

    def shares(self) -> np.ndarray:
        """float64 [pages, WIDTH]: P(interest | page)."""
        return normalised(self.emissions * self.occupancy[self.support])

    def main_interests(self) -> np.ndarray:
        """int32 [pages]: each page's likeliest interest."""
        return self.support[np.arange(len(self.support)), self.shares().argmax(1)].astype(np.int32)


def normalised(weights: np.ndarray) -> np.ndarray:
    """Each row over its sum."""
    return weights / weights.sum(-1, keepdims=True)


def by_interest(support: np.ndarray, values: np.ndarray, interests: int) -> np.ndarray:
    """[interests]: the sums of values that are held by page and slot."""
    return np.bincount(support.ravel(), values.ravel(), interests)


def emissions_from(support: np.ndarray, weights: np.ndarray, interests: int) -> np.ndarray:
    """float32 [pages, WIDTH]: the weights, scaled to sum to one for each interest that has any."""
    totals = by_interest(support, weights, interests)
    return (weights / np.where(totals > 0, totals, 1)[support]).astype(np.float32)


def first_guess(
    support: np.ndarray, affinity: np.ndarray, page_views: np.ndarray, interests: int, idle_seconds: float
) -> SiteModel:
    """A model that shares each page's views by its affinity, and knows nothing yet of order or dwell."""
    weights = affinity * (page_views[:, None] + PAGE_PRIOR)
    occupancy = normalised(by_interest(support, weights, interests) + ROW_PRIOR / interests)
    return SiteModel(
        starts=occupancy,
        transitions=np.tile(occupancy, (interests, 1)),
        support=support,
        affinity=affinity,
        emissions=emissions_from(support, weights, interests),
        viewed=page_views > 0,
        occupancy=occupancy,
        stays=np.full((interests, BINS), 1 / BINS),
        moments=np.ones((interests, 2)),
        ending=1.0,
        idle_seconds=idle_seconds,
    )


def site_counts(site: SiteModel, views: Views) -> Counts:
    """The E-step."""
    return expect(views, site.chains, np.ones((1, views.n_visitors)), len(site.support))


def maximised(site: SiteModel, counts: Counts) -> SiteModel:
    """The M-step, which raises the log-likelihood plus each pseudo-count times the logarithm of its parameter."""
    even = ROW_PRIOR / site.n_interests
    stays, sums, views = counts.stays[0, :, :MISSING], counts.dwell_sums[0], counts.stays.sum()
    overall = sums[:, 1:].sum(0) / sums[:, 0].sum() if sums[:, 0].any() else np.ones(2)
    return replace(
        site,
        starts=normalised(counts.starts[0] + even),
        transitions=normalised(counts.transitions[0] + even),
        emissions=emissions_from(site.support, counts.emissions[0] + PAGE_PRIOR * site.affinity, site.n_interests),
        viewed=counts.emissions[0].any(1),
        occupancy=normalised(counts.occupancy[0] + even),
        stays=normalised(stays + BINS * normalised(stays.sum(0) + 1)),
        moments=shrunk_moments(sums, overall),
        ending=float(np.clip(counts.starts.sum() / views, RAREST_ENDING, 1)) if views else 1.0,
    )


def trained(site: SiteModel, views: Views, iterations: int) -> SiteModel:
    """The model after this many Baum-Welch iterations."""
    for _ in range(iterations):
        site = maximised(site, site_counts(site, views))
    return site
