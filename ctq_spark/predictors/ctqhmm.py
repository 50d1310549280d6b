"""`ctqhmm`: the predictive distribution of the next page, averaged over clusters and interests."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctq_spark.core.clusters import posterior
from ctq_spark.core.recurrences import WIDTH, Chains, Views, filtered, views_of
from ctq_spark.core.segments import Segments
from ctq_spark.core.site_model import normalised
from ctq_spark.core.top_pages import Beliefs, PageIndex
from ctq_spark.predictors.base import Contexts, Predictor, Request, Scored, Site, Training
from ctq_spark.predictors.reasons import Reason


@dataclass(frozen=True)
class Ctqhmm(Predictor):
    """Scores are probabilities. With no known page to go on, interests weigh as in the visitor's own HMM."""

    index: PageIndex

    @classmethod
    def chains(cls, segments: Segments) -> Chains:
        return segments.clusters.chains(segments.site)

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        segments = training.site.segments
        return cls(PageIndex.of(segments.site, cls.chains(segments)))

    def beliefs(self, segments: Segments, contexts: Contexts) -> Beliefs:
        """Which interest and cluster each context's next view comes from."""
        views = views_of(contexts.current, segments.site.idle_seconds)
        # Shares of views predict the next visit a little better than shares of time.
        by_views = normalised(contexts.stationary / segments.site.dwell)
        return stepped(views, self.chains(segments), contexts.membership, by_views)

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        beliefs = self.beliefs(site.segments, contexts)
        offsets, pages, scores, interests = self.index.top(
            site.segments.site, beliefs, request.wanted(contexts), request.eligible
        )
        return Scored(offsets, pages, scores, np.full(len(pages), Reason.INTEREST, np.int8), interests)


def stepped(views: Views, chains: Chains, membership: np.ndarray, otherwise: np.ndarray) -> Beliefs:
    """One step on from each session so far; the interests `otherwise` where it has no known page."""
    logs, last = filtered(views, chains)
    membership = np.ascontiguousarray(posterior(logs, membership.T)[0].T, np.float32)
    begun = views.offsets[1:] > views.offsets[:-1]
    interests = np.zeros((len(begun), WIDTH), np.uint8)
    interests[begun] = chains.support[views.pages[views.offsets[1:][begun] - 1]]
    direct = np.ascontiguousarray(otherwise * ~begun[:, None], np.float32)
    return Beliefs(interests, last * membership[:, None], direct, membership)
