"""How good a list is for each question, and means whose intervals treat a visitor's questions as one draw."""

from collections.abc import Sequence

import numpy as np

from ctq_spark.core.ragged import owners, places
from ctq_spark.predictors.base import Questions, Scored

Z_95 = 1.959964
MOMENTS = ("visitors", "questions", "total", "total_squared", "total_by_questions", "questions_squared")
"""The sums over visitors that an interval needs. They add up over blocks of whole visitors."""


def answer_ranks(lists: Scored, questions: Questions) -> np.ndarray:
    """float64 [answers]: each answer's place in its list, from 1; infinite if it is missing or unknown."""
    listed = owners(lists.offsets) << 32 | lists.pages
    order = np.argsort(listed)
    codes = np.append(listed[order], np.iinfo(np.int64).max)
    asked = owners(questions.offsets) << 32 | questions.pages
    found = np.searchsorted(codes, asked)
    return np.where(codes[found] == asked, np.append(places(lists.offsets)[order], 0)[found] + 1, np.inf)


def reciprocal_ranks(lists: Scored, questions: Questions) -> np.ndarray:
    """float64 [questions]: one over the place of the first right page, or 0."""
    return 1 / np.minimum.reduceat(answer_ranks(lists, questions), questions.offsets[:-1])


def list_metrics(ranks: np.ndarray, offsets: np.ndarray, cutoffs: Sequence[int]) -> dict[tuple[str, int], np.ndarray]:
    """float64 [questions] for each metric and cut-off, from `answer_ranks`. Every question has an answer."""
    starts, answers = offsets[:-1], np.diff(offsets)
    first = np.minimum.reduceat(ranks, starts)
    ideal = np.cumsum(1 / np.log2(np.arange(max(cutoffs)) + 2))
    metrics = {}
    for cutoff in cutoffs:
        hit = ranks <= cutoff
        hits = np.add.reduceat(hit.astype(np.float64), starts)
        gain = np.add.reduceat(hit / np.log2(ranks + 1), starts)
        metrics["hit_rate", cutoff] = (first <= cutoff).astype(np.float64)
        metrics["mrr", cutoff] = (first <= cutoff) / first
        metrics["ndcg", cutoff] = gain / ideal[np.minimum(answers, cutoff) - 1]
        metrics["precision", cutoff] = hits / cutoff
        metrics["recall", cutoff] = hits / answers
    return metrics


def moments(values: np.ndarray, visitors: np.ndarray) -> np.ndarray:
    """float64: the MOMENTS of one value for each question. Visitors are numbered from 0, with gaps or without."""
    counts = np.bincount(visitors).astype(np.float64)
    totals = np.bincount(visitors, values)
    return np.array(
        [np.count_nonzero(counts), counts.sum(), totals.sum(), totals @ totals, totals @ counts, counts @ counts]
    )


def estimate(sums: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
    """The mean and its 95% interval, by the cluster-robust variance. Under two visitors, the interval is unbounded."""
    visitors, questions, total, total_squared, total_by_questions, questions_squared = map(float, sums)
    mean = total / questions if questions else float("nan")
    if visitors < 2:
        return mean, -np.inf, np.inf
    residuals = max(total_squared - 2 * mean * total_by_questions + mean**2 * questions_squared, 0.0)
    margin = Z_95 * (residuals * visitors / (visitors - 1)) ** 0.5 / questions
    return mean, mean - margin, mean + margin


def interval(values: np.ndarray, visitors: np.ndarray) -> tuple[float, float, float]:
    """The mean of one value for each question, and the ends of its 95% interval."""
    return estimate(moments(values, np.unique(visitors, return_inverse=True)[1]))
