"""Counts in; candidates and their features out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctq_spark.core.counts import CountTable
from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.core.ragged import owners, places
from ctq_spark.predictors.base import Contexts, Request, Site
from ctq_spark.predictors.blend.clues import Clues, read_pasts, read_present, read_sessions
from ctq_spark.predictors.blend.counts import blend_counts
from ctq_spark.predictors.blend.credit import COMPANION, INTEREST, LAST_VISITS_PAGE, PRESENT_PAGE, TOPICS
from ctq_spark.predictors.blend.features import NEAR, SIZED, TRAITS, C, F, Layout
from ctq_spark.predictors.blend.gather import SMOOTHING, Tables, choose, fill, find_rows
from ctq_spark.predictors.blend.lifts import Leanings, lift
from ctq_spark.predictors.blend.names import Names
from ctq_spark.predictors.blend.network import Network
from ctq_spark.predictors.blend.pages import describe, with_outlook
from ctq_spark.predictors.blend.settings import BlendSettings

CHUNK_CANDIDATES = 12_800
"""Contexts are worked on a few at a time, so that their features stay in the processor's cache."""
STEPS = 6


class Candidates(NamedTuple):
    rows: np.ndarray
    """int64 [chunk]: the contexts that these are for."""
    pages: np.ndarray
    """int32 [chunk, candidates], in no order, and UNKNOWN once the eligible pages run out."""
    values: np.ndarray
    """float32 [chunk, candidates, columns]"""
    circumstances: np.ndarray
    """float32 [chunk, circumstances], on a log scale."""
    topics: np.ndarray
    """int32 [kinds of subject, chunk, candidates]: the pages and interests that a reason may speak of."""
    informed: np.ndarray
    """bool [chunk]: whether the visitor has viewed any known page."""


@dataclass(frozen=True)
class Evidence:
    """What was known of the site at one moment."""

    tables: tuple[CountTable, ...]
    traits: np.ndarray
    """float32 [pages, TRAITS]"""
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
    def _trending(self) -> np.ndarray:
        return np.argsort(-self.traits[:, F.outlook], kind="stable")

    @cached_property
    def _arrays(self) -> Tables:
        return tuple((table.keys, table.offsets, table.pages, table.weights, table.totals) for table in self.tables)

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """[pages, STEPS]: the pages most viewed with each page, and their shares."""
        near, shape = self.tables[NEAR], (len(self.traits), STEPS)
        pages, shares = np.full(shape, UNKNOWN, np.int32), np.zeros(shape, np.float32)
        leading = places(near.offsets) < STEPS
        rows, place = owners(near.offsets)[leading], places(near.offsets)[leading]
        pages[near.keys[rows], place] = near.pages[leading]
        shares[near.keys[rows], place] = near.weights[leading, 0] / (near.totals[rows, 0] + SMOOTHING)
        return pages, shares

    def candidates(
        self, site: Site, contexts: Contexts, rows: np.ndarray, layout: Layout, request: Request
    ) -> Iterator[Candidates]:
        """The likeliest pages that the request allows. These contexts are all in a session, or none is."""
        if len(rows) and not self.dwell:
            contexts = replace(contexts, current=_untimed(contexts.current), past=_untimed(contexts.past))
        width = max(layout.candidates, min(request.n, len(self.traits)))
        step = max(CHUNK_CANDIDATES // width, 1)
        trending = request.among(self._trending, len(rows))
        for start in range(0, len(rows), step):
            yield self._chunk(site, contexts, rows[start : start + step], layout, request, trending, width)

    def _chunk(
        self,
        site: Site,
        contexts: Contexts,
        rows: np.ndarray,
        layout: Layout,
        request: Request,
        trending: np.ndarray,
        width: int,
    ) -> Candidates:
        current, past, names, traits, tables = contexts.current, contexts.past, self.names, self.traits, self._arrays
        in_session, following = bool(contexts.lengths[rows[0]]), rows + 1
        session = current.view_offsets[rows], current.view_offsets[following], current.pages
        earlier = past.view_offsets[rows], past.view_offsets[following], past.pages
        present = current.pages[session[1] - 1] if in_session else np.full(len(rows), UNKNOWN, np.int32)
        anchors = present.copy()
        if in_session and contexts.last_names is not None:
            for row in (present == UNKNOWN).nonzero()[0]:
                anchors[row] = names.nearest(site.vocabulary.names, contexts.last_names[rows[row]].as_py())
        leanings = Leanings.of(site.segments, contexts, rows, in_session) if self.clusters else None
        clusters = np.zeros(len(rows), np.int64) if leanings is None else leanings.clusters

        clues = Clues.none(session[1] - session[0], earlier[1] - earlier[0])
        about = np.zeros((len(rows), len(C) + in_session * (len(SIZED) + TRAITS)), np.float32)
        topics = np.empty((TOPICS, len(rows), width), np.int32)
        topics.fill(UNKNOWN)
        topics[PRESENT_PAGE] = present[:, None]
        if in_session:
            read_sessions(clues, about, *session, current.dwell, traits, names.sections)
        if past.n_views:
            visits = past.dwell, past.times, past.view_sessions
            read_pasts(clues, about, topics[LAST_VISITS_PAGE], *earlier, *visits, present, names.sections, site.now)
        informed = clues.sizes > 0
        read_present(clues, present, anchors, *self._steps, clusters, names.order, names.places, names.sections)
        find_rows(clues, tables, layout.columns)

        pages = np.empty((len(rows), width), np.int32)
        barred = np.hstack([_padded(*session), _padded(*earlier)]) if request.exclude_seen else present.reshape(-1, 1)
        worth = layout.worth, layout.outlook_weight
        choose(pages, clues, tables, traits, trending, *worth, request.eligible, barred)

        values = np.empty((len(rows), width, len(layout.weights)), np.float32)
        row_sizes = np.zeros((len(rows), len(F)), np.float32)
        fill(values, topics[COMPANION], row_sizes, pages, clues, tables, traits, names.sections, layout.columns)
        if in_session:
            names.compare(site.vocabulary.names, values, layout.columns[F.name_shared], pages, anchors, *session)
            about[:, len(C) : -TRAITS] = row_sizes.take(SIZED, axis=1)
        if leanings is None:
            values[..., layout.features >= F.cluster_follows] = 1
        else:
            hmm = site.segments.site
            model = hmm.occupancy, hmm.support, hmm.emissions
            lift(values, topics[INTEREST], pages, layout.columns, row_sizes, leanings, *model)
        return Candidates(rows, pages, values, np.log1p(about, out=about), topics, informed)


def _untimed(histories: Histories) -> Histories:
    return replace(histories, dwell=np.full_like(histories.dwell, NO_DWELL))


def _padded(starts: np.ndarray, stops: np.ndarray, pages: np.ndarray) -> np.ndarray:
    """int32 [ranges, longest]: the pages of each range, and then UNKNOWN."""
    views = starts[:, None] + np.arange((stops - starts).max())
    return np.where(views < stops[:, None], pages.take(views, mode="clip"), np.int32(UNKNOWN))
