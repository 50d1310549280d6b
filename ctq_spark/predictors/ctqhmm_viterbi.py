"""`ctqhmm-viterbi`: the paper's rule [27-29]."""

from dataclasses import dataclass

import numpy as np

from ctq_spark.core.clusters import posterior
from ctq_spark.core.ragged import owners
from ctq_spark.core.recurrences import WIDTH, log_likelihoods, views_of, viterbi
from ctq_spark.core.segments import Segments
from ctq_spark.core.top_pages import Beliefs
from ctq_spark.predictors.base import Contexts
from ctq_spark.predictors.ctqhmm import Ctqhmm


@dataclass(frozen=True)
class CtqhmmViterbi(Ctqhmm):
    """The emissions of one interest in the likeliest cluster: the most frequent on the session's Viterbi path.

    The latest wins a tie. With no known page to go on, it is the interest in which the visitor spends most time.
    """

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
