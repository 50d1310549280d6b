"""Sessions drawn from a planted site, and how well its true parameters tell the clusters apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.core.ragged import offsets_of, owners, places, run_offsets
from ctq_spark.core.vocabulary import Vocabulary
from ctq_spark.synthetic.site import LINK_WEIGHTS, Site, choose, choose_in_rows, plant_site

DAY = 86_400
FIRST_MOMENT = 1_709_251_200  # 2024-03-01, 00:00 UTC
# Below the idle time that ends a session.
LONGEST_DWELL = 1_500
BATCH_STATES = 2_000_000


def _steps(offsets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sessions that have a second view, and those views; then the same for the third, and so on."""
    sessions, views = np.arange(len(offsets) - 1), offsets[:-1]
    while (going := views + 1 < offsets[sessions + 1]).any():
        sessions, views = sessions[going], views[going] + 1
        yield sessions, views


def walk(
    site: Site, clusters: np.ndarray, offsets: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The page, dwell and interest of each view of sessions with these clusters and offsets."""
    interests = np.zeros(offsets[-1], np.int64)
    interests[offsets[:-1]] = choose_in_rows(site.starts, clusters, random.random(len(clusters)))
    for sessions, views in _steps(offsets):
        rows = clusters[sessions] * len(site.sections) + interests[views - 1]
        interests[views] = choose_in_rows(site.transitions, rows, random.random(len(views)))
    pages = site.emit(interests, random.random(len(interests)))
    for _, views in _steps(offsets):
        linked = views[random.random(len(views)) < site.links]
        slots = choose(LINK_WEIGHTS, random.random(len(linked)))
        pages[linked] = site.link(pages[linked - 1], interests[linked], slots)
    dwell = np.minimum(random.exponential(site.mean_dwell[clusters[owners(offsets)], interests]), LONGEST_DWELL)
    dwell[offsets[1:] - 1] = NO_DWELL
    return pages, dwell, interests


def elapsed(dwell: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Seconds from the start of its session to each view."""
    before = np.cumsum(dwell) - dwell
    return before - np.repeat(before[offsets[:-1]], np.diff(offsets))


def true_log_likelihoods(site: Site, histories: Histories) -> np.ndarray:
    """[visitors, clusters]: the log density of each visitor's pages and dwell under each planted cluster."""
    pages, offsets = histories.pages.astype(np.int64), histories.session_offsets
    every_interest = np.arange(len(site.sections))

    def observe(predicted: np.ndarray, views: np.ndarray, links: float) -> tuple[np.ndarray, np.ndarray]:
        chances = (1 - links) * site.emission_chances(pages[views])
        for slot, weight in enumerate(LINK_WEIGHTS if links else ()):
            chances += links * weight * (site.link(pages[views - 1, None], every_interest, slot) == pages[views, None])
        dwell = histories.dwell[views, None, None]
        density = np.where(dwell == NO_DWELL, 1, np.exp(-dwell / site.mean_dwell) / site.mean_dwell)
        joint = predicted * chances[:, None] * density
        evidence = joint.sum(2)
        return joint / evidence[:, :, None], np.log(evidence)

    filtered, totals = observe(site.starts, offsets[:-1], 0)
    for sessions, views in _steps(offsets):
        predicted = np.einsum("ski,kij->skj", filtered[sessions], site.transitions)
        filtered[sessions], evidence = observe(predicted, views, site.links)
        totals[sessions] += evidence
    return np.add.reduceat(totals, histories.visitor_offsets[:-1])


@dataclass(frozen=True)
class Planted:
    """Histories, with the truth behind them."""

    site: Site
    histories: Histories
    """Pages are numbered as in `site.names`."""
    clusters: np.ndarray
    """[visitors]"""
    interests: np.ndarray
    """[views]"""

    @cached_property
    def true_accuracy(self) -> float:
        """The share of visitors whose likeliest cluster under the true parameters is their own."""
        count = 1 + self.histories.n_sessions * self.site.starts.size // BATCH_STATES
        batches = np.array_split(np.arange(len(self.clusters)), min(len(self.clusters), count))
        likelihoods = [true_log_likelihoods(self.site, self.histories.take(batch)) for batch in batches]
        posterior = np.concatenate(likelihoods) + np.log(self.site.weights)
        return float(np.mean(posterior.argmax(1) == self.clusters))

    def for_training(self) -> tuple[Histories, Vocabulary]:
        """The histories renumbered as a run would number them, and their vocabulary: all public, no categories."""
        size = len(self.site.names)
        visitors = np.bincount(np.unique(self.histories.view_visitors * size + self.histories.pages) % size, None, size)
        order = np.lexsort((self.site.names.to_numpy(zero_copy_only=False), -visitors))
        names = self.site.names.take(order)
        vocabulary = Vocabulary(names, visitors[order], np.ones(size, bool), pa.nulls(size, pa.string()))
        return self.histories.renumbered(np.argsort(order)), vocabulary


def plant_histories(
    visitors: int,
    views: int,
    clusters: int = 4,
    *,
    pages: int = 80,
    interests: int = 8,
    links: float = 0.0,
    session_views: float = 5.0,
    seed: int = 0,
) -> Planted:
    """Visitors with `views` views each, over about 30 days. A view ends its session one time in `session_views`."""
    site = plant_site(pages, interests, clusters, links, seed)
    random = np.random.default_rng([seed, 1])
    membership = choose(site.weights, random.random(visitors))
    begins = random.random((visitors, views)) < 1 / session_views
    begins[:, 0] = True
    offsets, visitor_offsets = run_offsets(begins.ravel()), offsets_of(begins.sum(1))
    session_visitors = owners(visitor_offsets)
    viewed, dwell, states = walk(site, membership[session_visitors], offsets, random)

    # Each session starts in the first half of its own slice of the month, an hour or more after the last one ended.
    slices = 30 * DAY / np.diff(visitor_offsets)[session_visitors]
    idle = (places(visitor_offsets) + random.random(len(slices)) / 2) * slices + 3_600 * places(visitor_offsets)
    times = FIRST_MOMENT + idle[owners(offsets)] + elapsed(np.maximum(dwell, 0), np.arange(visitors + 1) * views)
    referrers = np.where(begins.ravel(), UNKNOWN, np.roll(viewed, 1)).astype(np.int32)
    histories = Histories(viewed.astype(np.int32), times, dwell.astype(np.float32), referrers, offsets, visitor_offsets)
    return Planted(site, histories, membership, states)
