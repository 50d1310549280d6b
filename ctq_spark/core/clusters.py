"""The mixture of HMMs, one for each cluster, and its EM steps. Every prior is a Dirichlet centred on the site."""

from dataclasses import dataclass, fields

import numpy as np

from ctq_spark.core.dwell import MISSING, denoised, shrunk_moments
from ctq_spark.core.recurrences import Chains, Counts, Views, expect, log_likelihoods
from ctq_spark.core.site_model import SiteModel, by_interest, emissions_from, normalised
from ctq_spark.core.visitors import time_shares

SIZE_PRIOR = 1.0
ROW_PRIOR = 8.0
"""The site's starts, and each row of its transitions, count as this many observations."""
EVEN_PRIOR = 1.0
"""Spread evenly over such a row, so that a cluster may do what the site seldom does."""
STAY_PRIOR = 20.0
EMISSION_PRIOR = 1000.0
"""The site's emissions count as this many views of each interest."""
HEAD = 20_000
"""Clusters have emissions of their own for this many leading pages. Rarer pages have too few views to tell."""
NEGLIGIBLE = 1e-3
"""A smaller membership is left out of the counts, which saves most backward passes."""


@dataclass(frozen=True)
class Clusters:
    weights: np.ndarray
    """float64 [clusters]: share of visitors."""
    views: np.ndarray
    """float64 [clusters]: mean views of a visitor."""
    starts: np.ndarray
    """float64 [clusters, interests]"""
    transitions: np.ndarray
    """float64 [clusters, interests, interests]"""
    stays: np.ndarray
    """float64 [clusters, interests, BINS + 1]: P(dwell bin | interest), and 1 for a missing dwell."""
    moments: np.ndarray
    """float64 [clusters, interests, 2]: the mean and mean square of dwell."""
    occupancy: np.ndarray
    """float64 [clusters, interests]: share of views."""
    emissions: np.ndarray
    """float32 [clusters, head, WIDTH], on the site's support. The remaining pages have the site's emissions."""

    def __len__(self) -> int:
        return len(self.weights)

    def chains(self, site: SiteModel) -> Chains:
        return Chains(self.starts, self.transitions, self.stays, self.emissions, site.emissions, site.support)

    def take(self, order: np.ndarray) -> "Clusters":
        return Clusters(*(getattr(self, field.name)[order] for field in fields(self)))

    def dwell(self) -> np.ndarray:
        """[clusters, interests]: de-noised mean seconds."""
        return denoised(self.moments)

    def stationary(self, site: SiteModel) -> np.ndarray:
        """[clusters, interests]: share of time."""
        return time_shares(self.starts, self.transitions, self.dwell(), site.ending)


def posterior(logs: np.ndarray, priors: np.ndarray) -> tuple[np.ndarray, float]:
    """Membership [clusters, visitors] from log-likelihoods of that shape, and the mixture's log-likelihood."""
    with np.errstate(divide="ignore"):
        joint = logs + np.log(priors)
    peak = joint.max(0)
    joint -= peak
    total = np.exp(joint, out=joint).sum(0)
    joint /= total
    return joint, float(peak.sum() + np.log(total).sum())


def mixture_counts(site: SiteModel, clusters: Clusters, views: Views, head: int = 0) -> tuple[Counts, np.ndarray]:
    """The E-step, with emissions counted for `head` pages, and the membership [clusters, visitors]."""
    chains = clusters.chains(site)
    membership, log_likelihood = posterior(log_likelihoods(views, chains), clusters.weights[:, None])
    counts = expect(views, chains, membership * (membership > NEGLIGIBLE), head)
    return counts._replace(log_likelihood=np.array([log_likelihood])), membership


def priors(site: SiteModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pseudo-counts of a cluster's starts, transitions and dwell bins."""
    even = EVEN_PRIOR / site.n_interests
    return ROW_PRIOR * site.starts + even, ROW_PRIOR * site.transitions + even, STAY_PRIOR * site.stays


def estimated(site: SiteModel, counts: Counts) -> Clusters:
    """The M-step, which raises the log-likelihood plus each pseudo-count times the logarithm of its parameter."""
    starts, transitions, stays = priors(site)
    binned = np.ones_like(counts.stays)
    binned[..., :MISSING] = normalised(counts.stays[..., :MISSING] + stays)
    return Clusters(
        weights=normalised(counts.visitors + SIZE_PRIOR),
        views=(counts.occupancy.sum(1) + SIZE_PRIOR) / (counts.visitors + SIZE_PRIOR),
        starts=normalised(counts.starts + starts),
        transitions=normalised(counts.transitions + transitions),
        stays=binned,
        moments=shrunk_moments(counts.dwell_sums, site.moments),
        occupancy=normalised(counts.occupancy + site.occupancy),
        emissions=_own_emissions(site, counts.emissions),
    )


def _own_emissions(site: SiteModel, counts: np.ndarray) -> np.ndarray:
    """Each cluster shares out anew the probability that the site gives to the counted pages."""
    support, shared = site.support[: counts.shape[1]], site.emissions[: counts.shape[1]]
    mass = by_interest(support, shared, site.n_interests)[support]
    own = [emissions_from(support, seen + EMISSION_PRIOR * shared, site.n_interests) * mass for seen in counts]
    return np.array(own, np.float32)
