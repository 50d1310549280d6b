"""What the HMMs add: how many times likelier a page is for this visitor than for anyone."""

from typing import NamedTuple

import numpy as np

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.jit import kernel
from ctq_spark.core.recurrences import WIDTH, filtered, views_of
from ctq_spark.core.segments import Segments
from ctq_spark.predictors.base import Contexts
from ctq_spark.predictors.blend.features import F

SHRUNK = ((F.cluster_follows, F.follows, 20.0, 2e-3), (F.cluster_page, F.views_slow, 300.0, 1e-5))
"""A cluster's share, the site's, the clicks' worth of weight that the site's has, and a share too small to judge."""


class Leanings(NamedTuple):
    clusters: np.ndarray
    """int64 [contexts]: the likeliest."""
    certainty: np.ndarray
    """float64 [contexts]: its probability."""
    next_interests: np.ndarray
    """float32 [contexts, interests]: those of the next view."""
    lasting_interests: np.ndarray
    """float32 [contexts, interests]: those of the long run."""

    @staticmethod
    def of(segments: Segments, contexts: Contexts, rows: np.ndarray, in_session: bool) -> "Leanings":
        hmm, clusters = segments.site, segments.clusters
        membership, stationary = contexts.membership[rows], contexts.stationary[rows]
        if not in_session:
            return Leanings(membership.argmax(axis=1), membership.max(axis=1).astype(float), stationary, stationary)
        current = contexts.current if len(rows) == len(contexts) else contexts.current.take(rows)
        views = views_of(current, hmm.idle_seconds)
        logs, last = filtered(views, clusters.chains(hmm))
        step = _step(logs, last, views.pages, views.offsets, hmm.support, clusters.transitions, membership, stationary)
        return Leanings(*step, stationary)


@kernel
def _step(
    logs: np.ndarray,
    last: np.ndarray,
    pages: np.ndarray,
    offsets: np.ndarray,
    support: np.ndarray,
    transitions: np.ndarray,
    membership: np.ndarray,
    stationary: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first three fields of `Leanings`, from each cluster's filtered session."""
    contexts, clusters = membership.shape
    likeliest, certainty, interests = np.zeros(contexts, np.int64), np.empty(contexts), stationary.copy()
    shares = np.empty(clusters)
    for context in range(contexts):
        best, total = 0, 0.0
        for cluster in range(clusters):
            shares[cluster] = logs[cluster, context] + np.log(membership[context, cluster] + 1e-30)
            best = cluster if shares[cluster] > shares[best] else best
        peak = shares[best]
        for cluster in range(clusters):
            shares[cluster] = np.exp(shares[cluster] - peak)
            total += shares[cluster]
        likeliest[context], certainty[context] = best, 1 / total
        if offsets[context + 1] > offsets[context]:
            interests[context] = 0
            for cluster in range(clusters):
                for slot in range(support.shape[1]):
                    share = last[context, slot, cluster] * shares[cluster] / total
                    source = support[pages[offsets[context + 1] - 1], slot]
                    for interest in range(interests.shape[1]):
                        interests[context, interest] += share * transitions[cluster, source, interest]
    return likeliest, certainty, interests


@kernel
def lift(
    values: np.ndarray,
    leading: np.ndarray,
    pages: np.ndarray,
    columns: np.ndarray,
    row_sizes: np.ndarray,
    leanings: Leanings,
    usual: np.ndarray,
    support: np.ndarray,
    emissions: np.ndarray,
) -> None:
    """Writes the lifts into `values`, and into `leading` the interest that raises each candidate most."""
    _, certainty, next_interests, lasting_interests = leanings
    for context in range(len(pages)):
        for own, shared, prior, negligible in SHRUNK:
            trust = certainty[context] * row_sizes[context, own] / (row_sizes[context, own] + prior)
            for slot in range(pages.shape[1] if columns[own] >= 0 else 0):
                ours, anyones = values[context, slot, columns[own]], values[context, slot, columns[shared]]
                values[context, slot, columns[own]] = 1 + trust * (ours - anyones) / (anyones + negligible)
        for slot in range(pages.shape[1]):
            page, most, leader = pages[context, slot], 0.0, UNKNOWN
            anyones = soon = lasting = 1e-12
            for place in range(WIDTH):
                interest, emission = support[page, place], emissions[page, place]
                now, long_run = next_interests[context, interest], lasting_interests[context, interest]
                anyones += usual[interest] * emission
                soon, lasting = soon + now * emission, lasting + long_run * emission
                gain = (max(now, long_run) - usual[interest]) * emission
                most, leader = (gain, interest) if gain > most else (most, leader)
            leading[context, slot] = leader
            values[context, slot, columns[F.lasting_interest]] = lasting / anyones
            if columns[F.interest] >= 0:
                values[context, slot, columns[F.interest]] = soon / anyones
