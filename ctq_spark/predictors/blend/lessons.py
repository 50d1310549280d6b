"""Held-out questions, cut down to what the ranker is fitted on."""

import numpy as np

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.ragged import owners, spans
from ctq_spark.predictors.base import Questions
from ctq_spark.predictors.blend.evidence import Candidates
from ctq_spark.predictors.blend.features import Layout
from ctq_spark.predictors.blend.network import ABSENT, Lessons

STRATA = 20
ANSWERS = 3
"""A visit teaches with its first few pages, which share the weight of one question."""


def lessons_of(found: Candidates, questions: Questions, layout: Layout, rng: np.random.Generator) -> Lessons:
    """A lesson for each answer that is among the candidates.

    The candidates are cut, by built-in score, into strata that widen toward the tail. One is drawn from each, and its
    score raised by the size of its stratum, which keeps the softmax a consistent estimate of that over all of them.
    """
    width = found.pages.shape[1]
    edges = np.arange(STRATA + 1) + ((width - STRATA) * np.linspace(0, 1, STRATA + 1) ** 4).astype(int)
    sizes = np.diff(edges)
    order = np.argsort(-layout.built_in(found.values), axis=1)
    ordered = np.take_along_axis(found.pages, order, axis=1)

    starts, stops = questions.offsets[found.rows], questions.offsets[found.rows + 1]
    answers, offsets = spans(starts, np.minimum(stops, starts + ANSWERS))
    asked, wanted = owners(offsets), questions.pages[answers, None]
    hits, place = np.nonzero((ordered[asked] == wanted) & (wanted != UNKNOWN))
    asked = asked[hits]

    picks = edges[:-1] + (rng.random((len(asked), STRATA)) * sizes).astype(int)
    picks[np.arange(len(asked)), np.searchsorted(edges, place, side="right") - 1] = picks[:, 0]
    picks[:, 0] = place
    slots = asked[:, None], order[asked[:, None], picks]
    inputs = layout.inputs(found.values[slots])
    scores = inputs[..., layout.outlook] + np.log(np.repeat(sizes, sizes), dtype=np.float32)[picks]
    weights = (1 / np.diff(offsets)[asked]).astype(np.float32)
    return Lessons(inputs, found.circumstances[asked], np.where(found.pages[slots] >= 0, scores, ABSENT), weights)
