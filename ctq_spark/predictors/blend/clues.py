"""What a visitor's own views suggest, written down as clues.

A clue is a feature, a key, a weight and the page that it came from. The key names a row of the feature's table, or,
if the feature has none, the page or section that the clue is about.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.jit import kernel
from ctq_spark.predictors.base import PAST_VIEWS
from ctq_spark.predictors.blend import counts
from ctq_spark.predictors.blend.counts import key_of, pace_of
from ctq_spark.predictors.blend.features import EARLIER_PAGES, TRAIT_SCALES, TRAITS, C, F
from ctq_spark.predictors.tallies import LONGEST_DWELL

SESSION_VIEWS = 60
PAST_PAGES = 4
NAMESAKES = 8


class Clues(NamedTuple):
    sizes: np.ndarray
    """int64 [contexts]"""
    numbers: np.ndarray
    """int64 [contexts, room, 3]: feature, key and source."""
    weights: np.ndarray
    """float32 [contexts, room]"""

    @staticmethod
    def none(session_views: np.ndarray, past_views: np.ndarray) -> "Clues":
        """With room for the most that contexts with so many views can give."""
        contexts = len(past_views)
        shape = contexts, 8 * min(session_views.max(), SESSION_VIEWS) + 5 * min(past_views.max(), PAST_VIEWS) + 100
        return Clues(np.zeros(contexts, np.int64), np.empty((*shape, 3), np.int64), np.empty(shape, np.float32))


@register_jitable
def add(
    clues: Clues, row: int, feature: int, key: int | np.int64, weight: float, source: int | np.int64 = UNKNOWN
) -> None:
    """Writes down one clue, unless it is about an unknown page."""
    place = clues.sizes[row]
    clues.numbers[row, place, 0], clues.numbers[row, place, 1], clues.numbers[row, place, 2] = feature, key, source
    clues.weights[row, place] = weight
    clues.sizes[row] = place + (key != UNKNOWN)


@kernel
def read_sessions(
    clues: Clues,
    circumstances: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    pages: np.ndarray,
    dwell: np.ndarray,
    traits: np.ndarray,
    sections: np.ndarray,
) -> None:
    """The session so far: where a visitor may go back to, what held them, and the paths that led here."""
    # The pages that the browser's back button would pass through.
    stack = np.empty(SESSION_VIEWS, np.int64)
    for row in range(len(starts)):
        start, stop, about = max(starts[row], stops[row] - SESSION_VIEWS), stops[row], circumstances[row]
        length, depth, last = stop - start, 0, np.int64(pages[stop - 1])
        for view in range(start, stop):
            page, back, level = np.int64(pages[view]), stop - 1 - view, 0
            while level < depth and (stack[level] != page or page == UNKNOWN):
                level += 1
            about[C.turned_back] = level < depth
            about[C.turns] += (level < depth) / length
            stack[level], depth = page, level + 1
            if page == UNKNOWN:
                continue
            add(clues, row, F.session_section, np.int64(sections[page]), 1 / (length + 1))
            if back == 0:
                continue
            add(clues, row, F.seen, page, 1 / back)
            add(clues, row, F.seen_times, page, 1.0)
            interest = 1.0
            if dwell[view] >= 0:
                stay = min(dwell[view], LONGEST_DWELL)
                interest = (1 + stay) / np.exp(traits[page, F.usual_stay])
                add(clues, row, F.seen_stay, page, stay)
                add(clues, row, F.seen_interest, page, interest)
                about[C.mean_stay] += np.log1p(stay) / (length - 1)
                if back == 1:
                    about[C.stay], about[C.interest], about[C.stay_known] = stay, 3 * interest, 1
                    add(clues, row, F.pace_follows, key_of(counts.PACE_PAGE, last, pace_of(stay), 0), 1.0)
            if page == last:
                about[C.repeats] += 1
                add(clues, row, F.went_to, np.int64(pages[view + 1]), 0.9**back)
                add(clues, row, F.came_from, np.int64(pages[max(view - 1, start)]), 0.9**back)
            elif back <= EARLIER_PAGES:
                add(clues, row, F.earlier_near, page, 0.7**back, page)
                add(clues, row, F.stayed_near, page, 0.7**back * np.log1p(interest), page)
        about[C.length], about[C.single], about[C.depth] = length, length == 1, depth
        for trait in range(TRAITS if last != UNKNOWN else 0):
            about[trait - TRAITS] = traits[last, trait] * TRAIT_SCALES[trait]

        for level in range(depth - 1):
            add(clues, row, F.back, stack[level], 1 / (depth - 1 - level))
        if depth > 1:
            add(clues, row, F.parent, stack[depth - 2], 1.0)
        if length > 1:
            second, third = np.int64(pages[stop - 2]), np.int64(pages[stop - 3] if length > 2 else UNKNOWN)
            add(clues, row, F.seen_first, np.int64(pages[start]), 1.0)
            add(clues, row, F.seen_last, second, 1.0)
            if last != UNKNOWN:
                add(clues, row, F.path2, key_of(counts.PATH2, last, second, 0), 1.0)
                add(clues, row, F.path3, key_of(counts.PATH3, last, second, third), 1.0)


@kernel
def read_present(
    clues: Clues,
    present: np.ndarray,
    anchors: np.ndarray,
    steps: np.ndarray,
    step_shares: np.ndarray,
    clusters: np.ndarray,
    order: np.ndarray,
    places: np.ndarray,
    sections: np.ndarray,
) -> None:
    """The visitor's cluster and present page. An anchor is that page, or else the one whose name is most like it."""
    for row in range(len(present)):
        page, anchor, cluster = np.int64(present[row]), anchors[row], clusters[row]
        add(clues, row, F.cluster_page, key_of(counts.CLUSTER_PAGE, cluster, 0, 0), 1.0)
        if page != UNKNOWN:
            add(clues, row, F.follows, page, 1.0)
            add(clues, row, F.near, page, 1.0, page)
            add(clues, row, F.cluster_follows, key_of(counts.CLUSTER_PATH, page, cluster, 0), 1.0)
            for step in range(steps.shape[1]):
                add(clues, row, F.two_steps, np.int64(steps[page, step]), np.float64(step_shares[page, step]))
        if anchor != UNKNOWN:
            section, centre = np.int64(sections[anchor]), places[anchor]
            add(clues, row, F.same_section, section, 1.0)
            add(clues, row, F.section_page, key_of(counts.SECTION_PAGE, section, 0, 0), 1.0)
            add(clues, row, F.section_section, key_of(counts.SECTION_SECTION, section, 0, 0), 1.0)
            for place in range(max(centre - NAMESAKES, 0), min(centre + NAMESAKES + 1, len(order))):
                other, distance = np.int64(order[place]), max(abs(place - centre), 1)
                add(clues, row, F.name_near, other, 1 / distance)
                add(clues, row, F.name_after, other, (place > centre) / distance)


@kernel
def read_pasts(
    clues: Clues,
    circumstances: np.ndarray,
    left_at: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    pages: np.ndarray,
    dwell: np.ndarray,
    times: np.ndarray,
    sessions: np.ndarray,
    present: np.ndarray,
    sections: np.ndarray,
    now: float,
) -> None:
    """Earlier visits, the newest weighing most. Each row of `left_at` is filled with the last page of them."""
    for row in range(len(starts)):
        start, stop, about = max(starts[row], stops[row] - PAST_VIEWS), stops[row], circumstances[row]
        for view in range(start, stop):
            page, back, visits_back = np.int64(pages[view]), stop - 1 - view, sessions[stop - 1] - sessions[view]
            about[C.last_visit_length] += visits_back == 0
            if page == UNKNOWN:
                continue
            add(clues, row, F.past, page, 1 / (2 + back))
            add(clues, row, F.past_times, page, 1.0)
            add(clues, row, F.past_section, np.int64(sections[page]), 1 / (stop - start + 1))
            if view == start or sessions[view - 1] != sessions[view]:
                add(clues, row, F.past_starts, page, 1 / (1 + visits_back))
            elif pages[view - 1] == present[row] != UNKNOWN:
                add(clues, row, F.past_went_to, page, 1.0)
            if dwell[view] >= 0:
                add(clues, row, F.past_stay, page, min(dwell[view], LONGEST_DWELL))
            if back < PAST_PAGES:
                add(clues, row, F.past_near, page, 0.5 * 0.8**back, page)
            if back == 0:
                left_at[row] = page
                add(clues, row, F.past_end, page, 1.0)
                add(clues, row, F.next_visit, key_of(counts.NEXT_VISIT, page, 0, 0), 1.0)
        if stop > start:
            about[C.past_views], about[C.past_visits] = stop - start, sessions[stop - 1] - sessions[start] + 1
            about[C.absence] = max(now - times[stop - 1], 0.0) / counts.HOUR
