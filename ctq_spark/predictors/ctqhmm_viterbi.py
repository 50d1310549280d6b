"""`ctqhmm-viterbi`: the paper's rule [27-29]."""

from dataclasses import dataclass, replace

import numpy as np

from ctq_spark.core.clusters import posterior
from ctq_spark.core.ragged import owners
from ctq_spark.core.recurrences import WIDTH, log_likelihoods, views_of, viterbi
from ctq_spark.core.segments import Segments
from ctq_spark.core.top_pages import Beliefs
from ctq_spark.predictors.base import Contexts, Request, Scored, Site
from ctq_spark.predictors.ctqhmm import Ctqhmm
from ctq_spark.predictors.sparse import scaled, with_prior

POPULAR_SHARE = 0.1


@dataclass(frozen=True)
class CtqhmmViterbi(Ctqhmm):
    """The emissions of one interest in the likeliest cluster: the most frequent on the session's Viterbi path.

    The latest wins a tie. With no known page to go on, it is the interest in which the visitor spends most time.
    An interest may hold only a few real pages, so its emissions are smoothed with popularity.
    """

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        found = scaled(super().score(site, contexts, replace(request, n=request.n + 100)), 1 - POPULAR_SHARE)
        mass = np.full(len(contexts), POPULAR_SHARE)
        return with_prior(found, mass, site.popularity, site.most_popular, contexts, request)

    def beliefs(self, segments: Segments, contexts: Contexts) -> Beliefs:
        views, chains = views_of(contexts.current, segments.site.idle_seconds), self.chains(segments)
        cluster = posterior(log_likelihoods(views, chains), contexts.membership.T)[0].argmax(0)
        path, context = viterbi(views, chains, cluster), owners(views.offsets)
        _, same, frequency = np.unique(context * segments.n_interests + path, return_inverse=True, return_counts=True)
        ranked = np.lexsort((frequency[same], context))
        begun = np.diff(views.offsets) > 0
        interest = contexts.stationary.argmax(1)
        interest[begun] = path[ranked[views.offsets[1:][begun] - 1]]
        return Beliefs(
            np.zeros((len(contexts), WIDTH), np.uint8),
            np.zeros((len(contexts), WIDTH, segments.n_clusters), np.float32),
            np.eye(segments.n_interests, dtype=np.float32)[interest],
            np.eye(segments.n_clusters, dtype=np.float32)[cluster],
        )
