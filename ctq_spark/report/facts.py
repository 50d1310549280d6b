"""What the report says about the visitors, worked out while a run still has its sample of them."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from scipy.sparse import coo_array

from ctq_spark.core.clusters import mixture_counts
from ctq_spark.core.dwell import MISSING, MOMENT_PRIOR
from ctq_spark.core.histories import Histories
from ctq_spark.core.labels import leading_pages
from ctq_spark.core.ragged import places
from ctq_spark.core.recurrences import views_of
from ctq_spark.predictors.base import Site
from ctq_spark.report.routes import Route, Routes, find_routes

FACTS = "facts"
STEPS = 10
PAGES_KEPT = 200
NEXT_PAGES = 3
INTEREST_PAGES = 4


@dataclass(frozen=True)
class Habits:
    """Sums over the sample for each cluster, in which a visitor counts by their membership."""

    visitors: np.ndarray
    """[clusters]"""
    sessions: np.ndarray
    """[clusters]"""
    views: np.ndarray
    """[clusters]"""
    starts: np.ndarray
    """[clusters, interests]"""
    moves: np.ndarray
    """[clusters, interests, interests]"""
    occupancy: np.ndarray
    """[clusters, interests]: views."""
    stays: np.ndarray
    """[clusters, interests, BINS]: views by their dwell."""
    steps: np.ndarray
    """[clusters, STEPS, interests + 1]: a session's first views by the page's main interest; last, unknown pages."""


@dataclass(frozen=True)
class Move:
    page: int
    visitors: int
    share: float
    """Of the views of the page that it leaves."""


@dataclass(frozen=True)
class Page:
    page: int
    attention: float
    """Its share of all the time spent on the site."""
    view_share: float
    view_rank: int
    """Its place among the public pages, from 1."""
    seconds: float
    """Mean dwell, drawn a little toward the site's."""
    leaving: float
    """The share of its views that end a session."""
    moves: tuple[Move, ...]


@dataclass(frozen=True)
class Facts:
    """Every page here is public, and is given by its number."""

    views: int
    """In the sample."""
    daily_sessions: dict[str, int]
    habits: Habits
    distinctive: tuple[tuple[Route, ...], ...]
    """For each cluster, routes of one page."""
    paths: tuple[tuple[Route, ...], ...]
    """For each cluster, routes of three pages and then of two."""
    pages: tuple[Page, ...]
    """Most attention first."""
    interest_pages: tuple[dict[int, float], ...]
    """For each interest, its leading pages and their shares of its views."""


def gather_facts(site: Site, sample: Histories, daily_sessions: dict[date, int]) -> Facts:
    habits, clusters = _habits(site, sample)
    n = site.segments.n_clusters
    sizes = np.bincount(clusters, minlength=n)
    singles, pairs, triples = (find_routes(sample, site.vocabulary.public, clusters, n, length) for length in (1, 2, 3))
    return Facts(
        views=sample.n_views,
        daily_sessions={str(day): int(count) for day, count in sorted(daily_sessions.items())},
        habits=habits,
        distinctive=tuple(singles.typical(sizes, cluster) for cluster in range(n)),
        paths=tuple(triples.typical(sizes, cluster) + pairs.typical(sizes, cluster) for cluster in range(n)),
        pages=_pages(site, sample, pairs),
        interest_pages=_interest_pages(site),
    )


def _habits(site: Site, sample: Histories) -> tuple[Habits, np.ndarray]:
    """The habits, and each visitor's likeliest cluster."""
    model, width = site.segments.site, site.segments.n_interests + 1
    counts, membership = mixture_counts(model, site.segments.clusters, views_of(sample, model.idle_seconds))
    main = np.append(model.main_interests(), width - 1)
    step = places(sample.session_offsets)
    early = step < STEPS
    cells = step[early] * width + main[sample.pages[early]]
    steps = coo_array((np.ones(len(cells)), (cells, sample.view_visitors[early])), (STEPS * width, sample.n_visitors))
    habits = Habits(
        visitors=membership.sum(1),
        sessions=membership @ np.diff(sample.visitor_offsets),
        views=membership @ np.diff(sample.view_offsets),
        starts=counts.starts,
        moves=counts.transitions,
        occupancy=counts.occupancy,
        stays=counts.stays[..., :MISSING],
        steps=(steps @ membership.T).T.reshape(-1, STEPS, width),
    )
    return habits, membership.argmax(0)


def _pages(site: Site, sample: Histories, pairs: Routes) -> tuple[Page, ...]:
    """A session's last view has no dwell, so it is taken to last as long as the page's other views."""
    # Slot 0 takes the pages outside the vocabulary.
    slots, size, timed = sample.pages + 1, len(site.vocabulary) + 1, sample.dwell >= 0
    dwell = np.minimum(sample.dwell[timed], site.segments.site.idle_seconds)
    views = np.bincount(slots, minlength=size)
    exits = np.bincount(slots[sample.session_offsets[1:] - 1], minlength=size)
    usual = dwell.sum(dtype=float) / max(len(dwell), 1)
    seconds = np.bincount(slots[timed], dwell, size) + MOMENT_PRIOR * usual
    seconds /= np.bincount(slots[timed], minlength=size) + MOMENT_PRIOR
    attention = views * (seconds if usual else 1.0)

    public = np.flatnonzero(site.vocabulary.public & (views[1:] > 0)) + 1
    chosen = public[np.argsort(-attention[public], kind="stable")[:PAGES_KEPT]]
    ranks = 1 + np.searchsorted(np.sort(-views[public]), -views[chosen])
    total = attention.sum()
    return tuple(
        Page(
            page=int(slot - 1),
            attention=attention[slot] / total,
            view_share=views[slot] / sample.n_views,
            view_rank=int(rank),
            seconds=seconds[slot],
            leaving=exits[slot] / views[slot],
            moves=_moves(pairs, slot - 1, views[slot]),
        )
        for slot, rank in zip(chosen, ranks, strict=True)
    )


def _moves(pairs: Routes, page: int, views: int) -> tuple[Move, ...]:
    rows = np.flatnonzero(pairs.pages[:, 0] == page)
    best = rows[np.argsort(-pairs.times[rows], kind="stable")[:NEXT_PAGES]]
    return tuple(Move(int(pairs.pages[r, 1]), int(pairs.visitors[r].sum()), pairs.times[r] / views) for r in best)


def _interest_pages(site: Site) -> tuple[dict[int, float], ...]:
    leading = leading_pages(site.segments.site, site.vocabulary.public, INTEREST_PAGES)
    return tuple(dict(zip(pages.tolist(), shares.tolist(), strict=True)) for pages, shares in leading)
