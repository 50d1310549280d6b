"""Fitting the site HMM: many iterations on a sample, then a few passes over everyone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from zlib import crc32

import numpy as np

from ctq_spark.core.histories import Histories
from ctq_spark.core.placing import Placing
from ctq_spark.core.recurrences import WIDTH, Counts, Views, views_of
from ctq_spark.core.seeding import Seeding, chosen_interests
from ctq_spark.core.settings import SegmentSettings
from ctq_spark.core.site_model import SiteModel, first_guess, maximised, site_counts, trained
from ctq_spark.core.visitors import visitor_shares
from ctq_spark.core.vocabulary import Vocabulary

Step = Callable[[Histories], tuple[np.ndarray, ...]]
Total = Callable[[Step], tuple[np.ndarray, ...]]
"""Runs a picklable step on every block of visitors, and returns the elementwise sums."""

SITE_VIEWS, TRIAL_VIEWS = 400_000, 200_000
VISITOR_VIEWS = 1000
"""On the driver a visitor has at most this many views, so that no one of them decides the model's shape."""
COLD_ITERATIONS, WARM_ITERATIONS = 20, 3
OUTGROWN, FAMILIAR = 20, 0.1


def _leading(histories: Histories, visitors: np.ndarray, views: int) -> np.ndarray:
    """As many of these visitors as fit in this many views."""
    lengths = np.minimum(np.diff(histories.view_offsets)[visitors], VISITOR_VIEWS)
    return visitors[: np.searchsorted(np.cumsum(lengths), views, "right")]


def thinned(histories: Histories, visitors: np.ndarray, views: int, idle_seconds: float) -> Views:
    return views_of(histories.take(_leading(histories, visitors, views)).latest(VISITOR_VIEWS), idle_seconds)


def fit_site(
    sample: Histories,
    total: Total,
    vocabulary: Vocabulary,
    settings: SegmentSettings,
    previous: tuple[SiteModel, np.ndarray] | None = None,
) -> SiteModel:
    """The site HMM. `previous` is a model to start from, and the new number of each of its pages or UNKNOWN.

    Interests keep their numbers, unless the previous model no longer fits: see `_still_fits`.
    """
    everyone, idle = np.arange(sample.n_visitors), settings.idle_seconds
    views = thinned(sample, everyone, SITE_VIEWS, idle)
    if previous is not None and _still_fits(*previous, views, settings):
        site = _carried_over(*previous, views, vocabulary, idle)
    else:
        interests = settings.interests or chosen_interests(
            thinned(sample, everyone[everyone % 5 < 4], TRIAL_VIEWS, idle),
            thinned(sample, everyone[4::5], TRIAL_VIEWS // 4, idle),
            vocabulary,
            settings,
        )
        site = trained(Seeding(views, vocabulary, settings).model(views, interests), views, COLD_ITERATIONS)
        site = replace(site, lineage=crc32(site.transitions.tobytes()), seeded_views=len(views.pages))

    placed = site.viewed
    placing = Placing(site.support, site.shares(), placed, site.n_interests)
    *sums, votes = total(partial(_site_step, site, placing))
    counts = Counts(*sums)
    support, affinity = site.support.copy(), site.affinity.copy()
    placing.place(votes, vocabulary.sections, support, affinity)
    counts.emissions[0, ~placed] = counts.emissions[0, ~placed].sum(1, keepdims=True) * affinity[~placed]
    site = maximised(replace(site, support=support, affinity=affinity), counts)
    return maximised(site, Counts(*total(partial(_site_step, site, None))))


def _site_step(site: SiteModel, placing: Placing | None, histories: Histories) -> tuple[np.ndarray, ...]:
    views = views_of(histories, site.idle_seconds)
    return (*site_counts(site, views), *([placing.votes(views)] if placing else []))


def _still_fits(old: SiteModel, numbers: np.ndarray, views: Views, settings: SegmentSettings) -> bool:
    """False if other interests are asked for, the data has outgrown the seeding, or nearly all the pages are new."""
    familiar = np.isin(views.pages, numbers[old.viewed]).sum()
    return bool(
        settings.interests in (None, old.n_interests)
        and len(views.pages) <= OUTGROWN * old.seeded_views
        and familiar >= FAMILIAR * len(views.pages)
    )


def _carried_over(
    old: SiteModel, numbers: np.ndarray, views: Views, vocabulary: Vocabulary, idle_seconds: float
) -> SiteModel:
    """The old model on the new vocabulary, refitted to the sample."""
    pages, kept = len(vocabulary), (numbers >= 0) & old.viewed
    support, affinity = np.zeros((pages, WIDTH), np.uint8), np.zeros((pages, WIDTH), np.float32)
    shares = np.zeros_like(affinity)
    support[numbers[kept]], affinity[numbers[kept]] = old.support[kept], old.affinity[kept]
    shares[numbers[kept]] = old.shares()[kept]
    carried = shares.sum(1) > 0
    placing = Placing(support, shares, carried, old.n_interests)
    placing.place(placing.votes(views), vocabulary.sections, support, affinity)
    shares[~carried] = affinity[~carried]
    guess = first_guess(support, shares, np.bincount(views.pages, minlength=pages), old.n_interests, idle_seconds)
    site = replace(guess, affinity=affinity, starts=old.starts, transitions=old.transitions)
    site = trained(site, views, WARM_ITERATIONS)
    return replace(site, viewed=site.viewed | carried, lineage=old.lineage, seeded_views=old.seeded_views)


def extended(site: SiteModel, total: Total, vocabulary: Vocabulary) -> SiteModel:
    """The same model with interests for the pages at the end of a longer vocabulary. No other parameter changes."""
    old, idle = len(site.support), site.idle_seconds
    if old == len(vocabulary):
        return site
    support, affinity, emissions, shares = (
        np.pad(values, ((0, len(vocabulary) - old), (0, 0)))
        for values in (site.support, site.affinity, site.emissions, site.shares())
    )
    placing = Placing(support, shares, np.arange(len(vocabulary)) < old, site.n_interests)
    [votes] = total(lambda histories: (placing.votes(views_of(histories, idle)),))
    placing.place(votes, vocabulary.sections, support, affinity)
    chances = vocabulary.visitors[old:, None] / vocabulary.visitors.sum()
    emissions[old:] = chances * affinity[old:] / site.occupancy[support[old:]]
    viewed = np.pad(site.viewed, (0, len(vocabulary) - old), constant_values=True)
    return replace(site, support=support, affinity=affinity, emissions=emissions, viewed=viewed)


def fit_visitors(site: SiteModel, histories: Histories, settings: SegmentSettings) -> np.ndarray:
    """float32 [visitors, interests]: the share of time that each visitor's own HMM spends in each interest."""
    return visitor_shares(site, views_of(histories, site.idle_seconds), settings.visitor_iterations)
