"""The four tables that the blend has Spark count."""

from functools import partial

import numpy as np
from numba.extending import register_jitable

from ctq_spark.core.counts import Entries
from ctq_spark.core.histories import Histories
from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Count, Site
from ctq_spark.predictors.blend.names import sections_of
from ctq_spark.predictors.blend.settings import BlendSettings

HOUR = 3_600.0
DAY = 24 * HOUR
SLOW, MEDIUM, FAST = 14 * DAY, DAY, 2 * HOUR
PAGE_HALF_LIVES = (SLOW, 2 * DAY, 8 * HOUR, 1.5 * HOUR, HOUR / 4)
TRAIT_HALF_LIVES = (*[SLOW] * 7, np.inf, PAGE_HALF_LIVES[3])
FOLLOW_HALF_LIVES = (SLOW, MEDIUM, FAST, SLOW, SLOW)
NEAR_HALF_LIVES = (SLOW, 2 * FAST, SLOW, SLOW)
PATH_HALF_LIVES = (SLOW, 2 * FAST)
WINDOW = 5
"""Views this many clicks apart, or fewer, count as viewed together."""
RETURN_WINDOW = 6

PATH2, PATH3, SECTION_PAGE, SECTION_SECTION, PACE_PAGE, CLUSTER_PATH, CLUSTER_PAGE, NEXT_VISIT = range(1, 9)
"""The kinds of key in the table of paths."""


@register_jitable
def key_of(kind, first, second, third):  # type: ignore[no-untyped-def]
    """A 64-bit name for a context, from int64 numbers or arrays."""
    return ((first * 0x2545F4914F6CDD1D + second) * 0x5851F42D4C957F2D + third) * 16 + kind


@register_jitable
def pace_of(dwell):  # type: ignore[no-untyped-def]
    """0 for a glance, 1 for a look, 2 for a read."""
    return (dwell > 10) * 1 + (dwell > 45) * 1


def _decay(histories: Histories, site: Site, *half_lives: float) -> np.ndarray:
    """[views, half-lives]"""
    distinct, columns = np.unique(half_lives, return_inverse=True)
    # Beyond this a weight is zero in the tables' float32, and the exponential is slow.
    halvings = np.minimum((site.now - histories.times) / distinct[:, None], 200)
    return np.ascontiguousarray(np.exp2(-halvings)[columns].T)


def _earlier(histories: Histories, lags: int) -> np.ndarray:
    """int64 [lags + 1, views]: the page that many clicks before each view in its session, or -1."""
    return np.array([tallies.earlier(histories, lag) for lag in range(lags + 1)], np.int64)


def _stay(histories: Histories) -> np.ndarray:
    """[views]: dwell on a log scale, with idle tabs cut short; zero where there is none."""
    return np.log1p(np.clip(histories.dwell, 0, tallies.LONGEST_DWELL))


def _entries(*parts: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]) -> Entries:
    """From (kept, keys, pages, weights), each with a row for every view."""
    picked = [[column.compress(kept, axis=0) for column in columns] for kept, *columns in parts]
    keys, pages, weights = (np.concatenate(column) for column in zip(*picked, strict=True))
    return Entries(keys, pages.astype(np.int32), weights)


def page_entries(histories: Histories, site: Site, since: float = -np.inf) -> Entries:
    """For each page, its views at each half-life, and then the sums behind its other traits.

    Those count the views that start a session, lead on, are a return, lead to a return, belong to a later visit or
    have a dwell; sum the logs of dwell; and count all the views, and the starts of the last hours.
    """
    earlier = _earlier(histories, RETURN_WINDOW)
    pages = earlier[0]
    decay = _decay(histories, site, *PAGE_HALF_LIVES)
    slow, stay = decay[:, 0], _stay(histories)
    starts = histories.view_places == 0
    goes_on = ~np.roll(starts, -1)
    again = (earlier[2:] == pages).any(axis=0)
    later_visit = histories.view_sessions > histories.visitor_offsets[histories.view_visitors]
    shares = (starts, goes_on, again, goes_on & np.roll(again, -1), later_visit, histories.dwell >= 0, stay)
    columns = (*decay.T, *(slow * share for share in shares), np.ones(len(pages)), decay[:, 3] * starts)
    # Slot 0 takes the views that are not counted.
    slots = (pages + 1) * tallies.counted(histories, since)
    viewed = np.flatnonzero(np.bincount(slots)[1:])
    sums = np.column_stack([np.bincount(slots, column)[1:][viewed] for column in columns])
    return Entries(viewed, viewed.astype(np.int32), sums)


def follow_entries(histories: Histories, site: Site, since: float = -np.inf) -> Entries:
    """Clicks from a page: at three half-lives, those to a page not just seen, and by the dwell that followed."""
    counted = tallies.counted(histories, since)
    earlier = _earlier(histories, RETURN_WINDOW)
    page, last = earlier[:2]
    weights = _decay(histories, site, *FOLLOW_HALF_LIVES)
    weights[:, 3] *= (earlier[2:] != page).all(axis=0)
    weights[:, 4] *= _stay(histories) ** 2 / 10
    return _entries((counted & (last >= 0) & (page != last), last, page, weights))


def near_entries(histories: Histories, site: Site, since: float = -np.inf) -> Entries:
    """Pages viewed close to a page: either way at two half-lives, two or more clicks after it, and just before it."""
    counted = tallies.counted(histories, since)
    pages, decay = histories.pages, _decay(histories, site, *NEAR_HALF_LIVES)
    parts = []
    for lag in range(1, WINDOW + 1):
        earlier, closeness = tallies.earlier(histories, lag), lag**-0.5
        views = np.flatnonzero(counted & (earlier >= 0) & (pages != earlier))
        page, other, weights = pages[views], earlier[views], decay.take(views, axis=0)
        parts.append((other, page, weights * [closeness, closeness, closeness * (lag > 1), 0]))
        parts.append((page, other, weights * [closeness, closeness, 0, lag == 1]))
    keys, pages, weights = map(np.concatenate, zip(*parts, strict=True))
    return Entries(keys.astype(np.int64), pages, weights)


def path_entries(histories: Histories, site: Site, settings: BlendSettings, since: float = -np.inf) -> Entries:
    """Clicks from every other kind of context, at two half-lives."""
    counted = tallies.counted(histories, since)
    page, last, second, third = _earlier(histories, 3)
    decay = _decay(histories, site, *PATH_HALF_LIVES)
    sections = sections_of(site.vocabulary).astype(np.int64)
    click = counted & (last >= 0) & (page != last)
    first_views = histories.session_offsets[histories.view_sessions]
    left_at = histories.pages[first_views - 1].astype(np.int64)
    returned = first_views > histories.view_offsets[histories.view_visitors]
    opening = histories.view_places < WINDOW
    parts = [
        (click & (second >= 0), key_of(PATH2, last, second, 0), page, decay),
        (click & (second >= 0) & (third >= 0), key_of(PATH3, last, second, third), page, decay),
        (click, key_of(SECTION_PAGE, sections[last], 0, 0), page, decay),
        (click, key_of(SECTION_SECTION, sections[last], 0, 0), sections[page], decay),
        (returned & opening & counted & (left_at >= 0), key_of(NEXT_VISIT, left_at, 0, 0), page, decay),
    ]
    if settings.dwell:
        before = np.roll(histories.dwell, 2)
        parts.append((click & (second >= 0) & (before >= 0), key_of(PACE_PAGE, last, pace_of(before), 0), page, decay))
    if settings.clusters and site.segments.n_clusters > 1:
        cluster = site.segments.membership(histories).argmax(axis=1)[histories.view_visitors]
        parts.append((click, key_of(CLUSTER_PATH, last, cluster, 0), page, decay))
        parts.append((counted, key_of(CLUSTER_PAGE, cluster, 0, 0), page, decay))
    return _entries(*parts)


def blend_counts(settings: BlendSettings) -> list[Count]:
    """The table of pages, then those of clicks, neighbours and paths."""
    return [
        Count("blend-pages", page_entries, 1, half_lives=(*PAGE_HALF_LIVES, *TRAIT_HALF_LIVES)),
        Count("blend-follows", follow_entries, 100, 500_000, FOLLOW_HALF_LIVES),
        Count("blend-near", near_entries, 60, 750_000, NEAR_HALF_LIVES),
        Count("blend-paths", partial(path_entries, settings=settings), 100, 500_000, PATH_HALF_LIVES),
    ]
