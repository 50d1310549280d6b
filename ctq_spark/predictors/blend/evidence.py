"""Counts in; candidates and their features out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctq_spark.core.counts import CountTable
from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.recurrences import views_of
from ctq_spark.predictors.base import Contexts, Request, Site
from ctq_spark.predictors.blend.counts import blend_counts
from ctq_spark.predictors.blend.features import TRAIT_SCALES, TRAITS, F, Layout
from ctq_spark.predictors.blend.gather import gather
from ctq_spark.predictors.blend.names import Names, name_bytes
from ctq_spark.predictors.blend.network import Network
from ctq_spark.predictors.blend.pages import describe, with_outlook
from ctq_spark.predictors.blend.settings import BlendSettings
from ctq_spark.predictors.ctqhmm import stepped

CHUNK_CANDIDATES = 6400
FLOOR = np.float32(1e-7)


class Candidates(NamedTuple):
    rows: np.ndarray
    pages: np.ndarray
    values: np.ndarray
    circumstances: np.ndarray
    subjects: np.ndarray


def built_in(values, layout):
    outlook = layout.columns[F.outlook]
    weights = layout.weights.copy()
    weights[outlook] = 0
    return (
        (values @ weights) * values[..., layout.columns[F.alive]]
        + layout.weights[outlook] * values[..., outlook]
        + FLOOR
    )


def prepared(values, layout):
    """Features, and the built-in log score."""
    prior = np.log(built_in(values, layout))
    features = values * layout.scales
    features += 1
    np.log(features, out=features)
    return np.concatenate([features, prior[..., None]], axis=-1), prior


@dataclass(frozen=True)
class Evidence:
    tables: tuple[CountTable, ...]
    traits: np.ndarray
    names: Names
    dwell: bool
    clusters: bool

    @staticmethod
    def of(counts: Mapping[str, CountTable], names: Names, settings: BlendSettings) -> "Evidence":
        pages, *tables = (counts[count.name] for count in blend_counts(settings))
        traits = describe(pages, len(names.order))
        if not settings.dwell:
            traits[:, F.usual_stay] = 0
        return Evidence(tuple(tables), traits, names, settings.dwell, settings.clusters)

    def looking_ahead(self, forecast: Network | None) -> "Evidence":
        return replace(self, traits=with_outlook(self.traits, forecast))

    @cached_property
    def trending(self) -> np.ndarray:
        return np.argsort(-self.traits[:, F.outlook], kind="stable").astype(np.int32)

    def candidates(
        self, site: Site, contexts: Contexts, rows: np.ndarray, layout: Layout, request: Request
    ) -> Iterator[Candidates]:
        current, past = contexts.current, contexts.past
        stand_ins = np.full(len(contexts), UNKNOWN, np.int32)
        if contexts.last_names is not None:
            for row in rows[(contexts.page()[rows] == UNKNOWN) & (contexts.lengths[rows] > 0)]:
                if name := contexts.last_names[row].as_py():
                    stand_ins[row] = self.names.nearest(site.vocabulary.names, name)
        hmm, clusters = site.segments.site, site.segments.clusters
        b = stepped(views_of(current, hmm.idle_seconds), clusters.chains(hmm), contexts.membership, contexts.stationary)
        beliefs = (b[3], b[0], b[1], clusters.transitions, contexts.stationary)
        emissions = (hmm.support, hmm.emissions, np.array([hmm.occupancy, hmm.occupancy]))
        width = max(layout.candidates, min(request.n, len(self.traits)))
        step = max(CHUNK_CANDIDATES // width, 1)
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            pages, values, circumstances, subjects = gather(
                chunk,
                (current.view_offsets, current.pages, current.dwell),
                (past.view_offsets, past.pages, past.dwell, past.times, past.view_sessions),
                stand_ins,
                beliefs,
                tuple((t.keys, t.offsets, t.pages, t.weights, t.totals) for t in self.tables),
                self.traits,
                self.trending,
                (self.names.order, self.names.places, self.names.sections),
                name_bytes(site.vocabulary.names),
                emissions,
                layout.columns,
                layout.weights,
                request.eligible,
                request.exclude_seen,
                site.now,
                self.dwell,
                self.clusters,
                width,
            )
            circumstances[:, -TRAITS:] *= TRAIT_SCALES
            yield Candidates(chunk, pages, values, np.log1p(circumstances), subjects)
