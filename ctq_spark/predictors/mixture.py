"""`mixture`: a first-order chain for each class of visitors [15-18]."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from ctq_spark.core.counts import Entries, tabulate
from ctq_spark.core.histories import Histories
from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Contexts, Count, Predictor, Request, Scored, Site, Training
from ctq_spark.predictors.chain import Chain, observed, reasons_from, states
from ctq_spark.predictors.mixture_fit import Clicks, class_shares, fit_by_em, fit_by_merging
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.predictors.sparse import Transitions, merged, scaled

LEAST_CLICKS = 0.01
MOST_ENTRIES = 1_000_000


def _keys(chain: int | np.ndarray, origins: np.ndarray) -> np.ndarray:
    return (origins.astype(np.int64) << 16) + chain


@dataclass(frozen=True)
class Mixture(Predictor):
    """`p(j | history) = sum over k of p(k | history) * p_k(j | present page)` [18].

    The classes are learned from the sample. Each is shrunk toward the site's chain, which has seen everyone.
    """

    site_chain: Chain
    chains: Transitions
    shares: np.ndarray
    """float64 [chains]"""

    @classmethod
    def counts(cls, settings: PredictorSettings) -> list[Count]:
        return [tallies.pairs(settings.half_life_days)]

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        settings, site = training.settings.mixture, training.site
        site_chain = Chain(observed(training, prior=1.0), site.popularity)
        clicks = Clicks.of(training.sample, len(site.vocabulary))
        if settings.method == "em":
            membership = fit_by_em(clicks.centred_on(site_chain, settings.prior), settings.chains)
        else:
            membership = fit_by_merging(clicks, settings.merge_visitors)
        sums = clicks.counts.T @ membership
        pairs, chains = np.nonzero(sums >= LEAST_CLICKS)
        entries = Entries(_keys(chains, clicks.origins[pairs]), clicks.pages[pairs], sums[pairs, chains, None])
        table = tabulate([entries], per_row=100).capped(MOST_ENTRIES)
        return cls(site_chain, Transitions.of(table, settings.prior), class_shares(membership))

    def _log_likelihoods(self, histories: Histories) -> np.ndarray:
        """float64 [visitors, chains], relative to the site's chain."""
        origins = tallies.states_before(histories)
        base = self.site_chain.probability(origins, histories.pages)
        views = np.flatnonzero((histories.pages >= 0) & (base > 0))
        origins, pages, visitors = origins[views], histories.pages[views], histories.view_visitors[views]
        result = np.empty((histories.n_visitors, len(self.shares)))
        for chain in range(len(self.shares)):
            keys = _keys(chain, origins)
            ratios = self.chains.probability(keys, pages) / base[views] + self.chains.leftover(keys)
            result[:, chain] = np.bincount(visitors, np.log(np.maximum(ratios, 1e-300)), len(result))
        return result

    def membership(self, contexts: Contexts) -> np.ndarray:
        """float64 [contexts, chains]: `p(k | history)` [15], from earlier visits and this one."""
        evidence = self._log_likelihoods(contexts.past) + self._log_likelihoods(contexts.current)
        return softmax(evidence + np.log(self.shares), axis=1)

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        origins, present, parts, shrunk = states(contexts), contexts.page(), [], np.zeros(len(contexts))
        for chain, weight in enumerate(self.membership(contexts).T):
            parts.append(scaled(self.chains.lookup(_keys(chain, origins), reasons_from(origins), present), weight))
            shrunk += weight * self.chains.leftover(_keys(chain, origins))
        shared = self.site_chain.transitions
        parts.append(scaled(shared.lookup(origins, reasons_from(origins), present), shrunk))
        found = merged(parts, request.eligible, np.full(len(contexts), len(request.eligible)))
        return self.site_chain.completed(found, shrunk * shared.leftover(origins), contexts, request)
