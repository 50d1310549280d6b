"""The best candidates and their reasons. Of the reasons that are true of an item, it gets the one that adds most."""

import numpy as np

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.jit import kernel, vector_kernel
from ctq_spark.predictors.blend.features import FEATURES, FLOOR, F
from ctq_spark.predictors.reasons import Reason

REASONS = len(Reason)
POPULAR = int(Reason.POPULAR)
PERSONAL = (int(Reason.CLUSTER), int(Reason.INTEREST))
REASON_OF = np.array([int(feature.reason) for feature in FEATURES])
PROVES = np.array([feature.proves for feature in FEATURES])
NEUTRAL = (np.arange(len(FEATURES)) >= F.cluster_follows).astype(np.float32)
"""The value of each feature that says nothing."""
NEUTRAL_INPUT = np.log1p(NEUTRAL * [feature.scale for feature in FEATURES], dtype=np.float32)
RELATIVE = ~PROVES | (REASON_OF == POPULAR)
"""Features that every page has, which count by how far they are from the mean of the candidates."""

TOPICS = 5
NOTHING, PRESENT_PAGE, LAST_VISITS_PAGE, COMPANION, INTEREST = range(TOPICS)
_SUBJECTS = {
    Reason.FOLLOWS: PRESENT_PAGE,
    Reason.FOLLOWS_PATH: PRESENT_PAGE,
    Reason.TWO_STEPS: PRESENT_PAGE,
    Reason.SAME_SECTION: PRESENT_PAGE,
    Reason.SIMILAR_NAME: PRESENT_PAGE,
    Reason.NEXT_VISIT: LAST_VISITS_PAGE,
    Reason.VIEWED_WITH: COMPANION,
    Reason.INTEREST: INTEREST,
}
SUBJECT_OF = np.array([_SUBJECTS.get(reason, NOTHING) for reason in sorted(Reason)])


@kernel
def best_slots(logits: np.ndarray, pages: np.ndarray, precedence: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """[contexts, n]: the slots of the best candidates, best first and then -1, and their shares of the softmax."""
    slots, shares = np.empty((len(pages), n), np.int64), np.zeros((len(pages), n))
    for context in range(len(pages)):
        own, kept, total = logits[context], 0, 0.0
        for slot in range(pages.shape[1]):
            page = pages[context, slot]
            if page == UNKNOWN:
                break
            place = kept
            while place > 0:
                rival = slots[context, place - 1]
                if (own[rival], precedence[page]) > (own[slot], precedence[pages[context, rival]]):
                    break
                if place < n:
                    slots[context, place] = rival
                place -= 1
            if place < n:
                slots[context, place], kept = slot, min(kept + 1, n)
        for slot in range(pages.shape[1] if kept else 0):
            if pages[context, slot] != UNKNOWN:
                total += np.exp(own[slot] - own[slots[context, 0]])
        for place in range(n):
            if place < kept:
                shares[context, place] = np.exp(np.float64(own[slots[context, place]] - own[slots[context, 0]])) / total
            else:
                slots[context, place] = -1
    return slots, shares


@vector_kernel
def credit(
    slots: np.ndarray,
    pages: np.ndarray,
    values: np.ndarray,
    inputs: np.ndarray,
    slopes: np.ndarray,
    informed: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    outlook: int,
    outlook_weight: float,
) -> np.ndarray:
    """int8 [contexts, n]: each item's reason. POPULAR stands for all that is said of the page alone.

    A feature adds its input times the slope of the log score by that input. The built-in score is itself an input,
    in the column `outlook`: the page's outlook goes to POPULAR, and the rest is shared out as it was summed.
    """
    reasons = np.zeros(slots.shape, np.int8)
    columns = len(features)
    base, effects = np.empty(columns, np.float32), np.empty(columns, np.float32)
    added, true = np.zeros(REASONS, np.float32), np.zeros(REASONS, np.bool_)
    groups = REASON_OF[features].astype(np.uint8)
    proof = np.where(PROVES[features], NEUTRAL[features], np.float32(np.inf))
    # The columns of POPULAR lead.
    others = np.uint64(np.sum(groups == POPULAR))
    possible = np.flatnonzero(np.bincount(groups[others:]))
    for context in range(len(slots)):
        base[:], count = 0, 0
        while count < pages.shape[1] and pages[context, count] != UNKNOWN:
            for column in range(columns):
                base[column] += inputs[context, count, column]
            count += 1
        for column in range(columns):
            base[column] = base[column] / count if RELATIVE[features[column]] else NEUTRAL_INPUT[features[column]]
        for place in range(min(count, slots.shape[1])):
            slot, summed = np.uint32(slots[context, place]), np.float32(1e-30)
            for column in range(columns):
                summed += weights[column] * values[context, slot, column]
                effects[column] = slopes[context, place, column] * (inputs[context, slot, column] - base[column])
            built_in, slope = inputs[context, slot, outlook], 1 + slopes[context, place, outlook]
            gained = built_in - np.log(np.float32(outlook_weight * values[context, slot, outlook] + FLOOR))
            effects[outlook], each = slope * (built_in - gained - base[outlook]), np.float32(slope * gained / summed)
            best, most = POPULAR, np.float32(0)
            for column in range(others):
                most += effects[column]
            for column in range(others, np.uint64(columns)):
                value = values[context, slot, column]
                added[groups[column]] += effects[column] + each * weights[column] * value
                true[groups[column]] |= value > proof[column]
            # With no known view there is no cluster or interest to speak of, only the site's prior.
            for reason in possible:
                wins = true[reason] & (added[reason] > most) & (informed[context] | (reason not in PERSONAL))
                best, most = (int(reason), added[reason]) if wins else (best, most)
                added[reason], true[reason] = 0, False
            reasons[context, place] = best
    return reasons


@kernel
def write_lists(
    lists: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    slots: np.ndarray,
    chances: np.ndarray,
    credited: np.ndarray,
    candidates: np.ndarray,
    topics: np.ndarray,
    standings: np.ndarray,
) -> None:
    """Fills these rows of the pages, scores, reasons and subjects. `topics` is [kinds of subject, contexts, slots]."""
    pages, scores, reasons, subjects = lists
    for context, row in enumerate(rows):
        for place in range(slots.shape[1]):
            slot, reason = slots[context, place], credited[context, place]
            page = pages[row, place] = candidates[context, slot] if slot >= 0 else UNKNOWN
            scores[row, place] = chances[context, place]
            reasons[row, place] = standings[page] if reason == POPULAR else reason
            subjects[row, place] = topics[SUBJECT_OF[reason], context, slot]
