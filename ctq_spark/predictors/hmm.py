"""`hmm`: the site HMM alone, with no clusters and no dwell."""

from dataclasses import dataclass

import numpy as np

from ctq_spark.core.recurrences import Chains, views_of
from ctq_spark.core.segments import Segments
from ctq_spark.core.top_pages import Beliefs
from ctq_spark.predictors.base import Contexts
from ctq_spark.predictors.ctqhmm import Ctqhmm, stepped


@dataclass(frozen=True)
class Hmm(Ctqhmm):
    """It knows nothing of a visitor but the session so far, so everyone gets the same list for a next visit."""

    @classmethod
    def chains(cls, segments: Segments) -> Chains:
        return segments.site.chains

    def beliefs(self, segments: Segments, contexts: Contexts) -> Beliefs:
        site = segments.site
        views = views_of(contexts.current, site.idle_seconds)
        return stepped(views, site.chains, np.ones((len(contexts), 1)), site.occupancy)
