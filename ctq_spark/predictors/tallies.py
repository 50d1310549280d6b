"""The count tables that models share. A table of clicks has two columns: time-decayed, and plain."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctq_spark.core.counts import MOST_HALVINGS, Entries
from ctq_spark.core.histories import UNKNOWN, Histories
from ctq_spark.predictors.base import Count, Site

START = -2
"""The state before a session's first page."""

LONGEST_DWELL = 600.0
"""Seconds. A longer dwell is taken for an idle tab, and counts as this long."""

DWELL_EDGES = 2.0 ** np.arange(10)
"""Seconds: the upper edge of every dwell bin but the last."""

PATH_MULTIPLIER = 0x2545F4914F6CDD1D


def decayed(times: np.ndarray, now: float, half_life_days: float) -> np.ndarray:
    """float64: the weight of a view at each time, above zero."""
    if not half_life_days:
        return np.ones(len(times))
    return np.exp2(-np.clip((now - times) / (half_life_days * 86400), 0, MOST_HALVINGS))


def counted(histories: Histories, since: float) -> np.ndarray:
    """bool [views]: those of a known page that came after `since`."""
    return (histories.pages >= 0) & (histories.times > since)


def earlier(histories: Histories, lag: int) -> np.ndarray:
    """int32 [views]: the page `lag` clicks earlier in the session, or UNKNOWN."""
    return np.where(histories.view_places >= lag, np.roll(histories.pages, lag), np.int32(UNKNOWN))


def states_before(histories: Histories) -> np.ndarray:
    """int32 [views]: the page before each view, or START."""
    states = earlier(histories, 1)
    states[histories.session_offsets[:-1]] = START
    return states


def came_from(histories: Histories) -> np.ndarray:
    """int32 [views]: the referring page. Where none is known, the page before stands in."""
    return np.where(histories.referrers >= 0, histories.referrers, earlier(histories, 1))


def path_keys(pages: Sequence[np.ndarray]) -> np.ndarray:
    """int64: a key for each path, given newest page first; UNKNOWN if any of its pages is.

    A path's key is made from its parent's and one more page, so tables of them are the levels of a prefix tree.
    """
    keys = pages[0].astype(np.int64)
    for page in pages[1:]:
        keys = np.where((keys == UNKNOWN) | (page == UNKNOWN), UNKNOWN, (keys + 1) * PATH_MULTIPLIER + page)
    return keys


def _clicks(
    keys: np.ndarray, histories: Histories, site: Site, half_life_days: float, since: float = -np.inf
) -> Entries:
    views = np.flatnonzero((keys != UNKNOWN) & counted(histories, since))
    weights = np.column_stack([decayed(histories.times[views], site.now, half_life_days), np.ones(len(views))])
    return Entries(keys[views].astype(np.int64), histories.pages[views], weights)


def _pairs(histories: Histories, site: Site, half_life_days: float, since: float = -np.inf) -> Entries:
    return _clicks(states_before(histories), histories, site, half_life_days, since)


def pairs(half_life_days: float) -> Count:
    """From a page to the next. The row of START holds the first pages of sessions."""
    entries, half_lives = partial(_pairs, half_life_days=half_life_days), (half_life_days * 86400 or np.inf, np.inf)
    return Count(f"pairs/{half_life_days:g}", entries, per_row=200, half_lives=half_lives)


def _paths(histories: Histories, site: Site, length: int, half_life_days: float) -> Entries:
    keys = path_keys([earlier(histories, lag) for lag in range(1, length + 1)])
    return _clicks(keys, histories, site, half_life_days)


def paths(half_life_days: float, length: int) -> Count:
    """From the last `length` pages, as `path_keys`, to the next."""
    if length == 1:
        return pairs(half_life_days)
    entries = partial(_paths, length=length, half_life_days=half_life_days)
    return Count(f"paths/{length}/{half_life_days:g}", entries, per_row=50, limit=1_000_000 // length)


def _referrals(histories: Histories, site: Site, linked: bool, half_life_days: float) -> Entries:
    referrers = np.roll(came_from(histories), 1)
    referrers[histories.session_offsets[:-1]] = UNKNOWN
    keys = path_keys([earlier(histories, 1), referrers]) if linked else referrers
    return _clicks(keys, histories, site, half_life_days)


def referrals(half_life_days: float, linked: bool) -> Count:
    """From a view's referrer to the next page. If `linked`, the key is the path of the page and its referrer."""
    entries = partial(_referrals, linked=linked, half_life_days=half_life_days)
    return Count(f"referrals/{'linked' if linked else 'space'}/{half_life_days:g}", entries, per_row=50, limit=500_000)


def _dwell(histories: Histories, site: Site) -> Entries:
    views = np.flatnonzero((histories.dwell >= 0) & (histories.pages >= 0))
    seconds = np.minimum(histories.dwell[views], LONGEST_DWELL).astype(np.float64)
    bins = np.searchsorted(DWELL_EDGES, seconds).astype(np.int32)
    return Entries(histories.pages[views].astype(np.int64), bins, np.vander(seconds, 3, increasing=True))


DWELL = Count("dwell", _dwell, limit=3_000_000)
"""From a page to its dwell bins: views, seconds and squared seconds. A row's totals are the page's moments."""
