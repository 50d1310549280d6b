"""What the HMMs add: how many times likelier a page is for this visitor than for anyone."""

from typing import NamedTuple

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.core.recurrences import views_of
from ctq_spark.core.segments import Segments
from ctq_spark.predictors.base import Contexts
from ctq_spark.predictors.blend.features import F, Layout
from ctq_spark.predictors.ctqhmm import stepped

SHRUNK = ((F.cluster_follows, F.follows, 20.0, 2e-3), (F.cluster_page, F.views_slow, 300.0, 1e-5))
"""A cluster's share, the site's, the clicks' worth of weight that the site's has, and a share too small to judge."""


class Leanings(NamedTuple):
    clusters: np.ndarray
    """int64 [contexts]: the likeliest."""
    certainty: np.ndarray
    """float32 [contexts]: its probability."""
    interests: np.ndarray
    """float32 [contexts, 2, interests]: those of the next view, and those of the long run."""

    @staticmethod
    def of(segments: Segments, contexts: Contexts, rows: np.ndarray) -> "Leanings":
        hmm, clusters = segments.site, segments.clusters
        membership = contexts.membership[rows]
        interests = np.repeat(contexts.stationary[rows, None], 2, axis=1)
        if contexts.lengths[rows[0]]:
            current = contexts.current if len(rows) == len(contexts) else contexts.current.take(rows)
            beliefs = stepped(views_of(current, hmm.idle_seconds), clusters.chains(hmm), membership, interests[:, 0])
            moves = clusters.transitions.transpose(1, 0, 2)[beliefs.interests].reshape(len(rows), -1, hmm.n_interests)
            interests[:, 0] = (beliefs.last.reshape(len(rows), 1, -1) @ moves)[:, 0] + beliefs.direct
            membership = beliefs.membership
        return Leanings(membership.argmax(axis=1), membership.max(axis=1), interests)

    def lift(
        self, values: np.ndarray, pages: np.ndarray, row_sizes: np.ndarray, segments: Segments, layout: Layout
    ) -> np.ndarray:
        """Writes the lifts into `values`. Returns, for each candidate, the interest that raises it most."""
        for own, shared, prior, negligible in SHRUNK:
            if layout.columns[own] >= 0:
                ours, anyones = values[..., layout.columns[own]], values[..., layout.columns[shared]]
                trust = self.certainty * row_sizes[:, own] / (row_sizes[:, own] + prior)
                ours[:] = 1 + trust[:, None] * (ours - anyones) / (anyones + negligible)
        hmm, columns = segments.site, layout.columns[F.interest : F.lasting_interest + 1]
        leading = np.zeros(pages.shape, np.int32)
        _lift_interests(values, leading, pages, columns, self.interests, hmm.occupancy, hmm.support, hmm.emissions)
        return leading


@kernel
def _lift_interests(
    values: np.ndarray,
    leading: np.ndarray,
    pages: np.ndarray,
    columns: np.ndarray,
    interests: np.ndarray,
    usual: np.ndarray,
    support: np.ndarray,
    emissions: np.ndarray,
) -> None:
    for context in range(len(pages)):
        for slot in range(pages.shape[1]):
            page, most = pages[context, slot], 0.0
            for horizon in range(2):
                if columns[horizon] < 0:
                    continue
                own = anyones = 1e-12
                for k in range(support.shape[1]):
                    interest = support[page, k]
                    chance = interests[context, horizon, interest] * emissions[page, k]
                    usual_chance = usual[interest] * emissions[page, k]
                    own, anyones = own + chance, anyones + usual_chance
                    if chance - usual_chance > most:
                        most, leading[context, slot] = chance - usual_chance, interest
                values[context, slot, columns[horizon]] = own / anyones
