"""Held-out questions, cut down to what the ranker is fitted on."""

import numpy as np

from ctq_spark.core.ragged import owners, spans
from ctq_spark.predictors.base import Questions, Request, Site
from ctq_spark.predictors.blend.evidence import Evidence, built_in, prepared
from ctq_spark.predictors.blend.features import Layout
from ctq_spark.predictors.blend.network import Lessons

STRATA = 20
ANSWERS = 4


def lessons_of(evidence: Evidence, site: Site, questions: Questions, rows: np.ndarray, layout: Layout) -> list[Lessons]:
    rng = np.random.default_rng(0)
    edges = np.arange(STRATA + 1) + ((layout.candidates - STRATA) * np.linspace(0, 1, STRATA + 1) ** 4).astype(int)
    sizes = np.diff(edges)
    request = Request(1, evidence.traits[:, 0] > 0)
    parts = []
    for found in evidence.candidates(site, questions.contexts, rows, layout, request):
        starts, stops = questions.offsets[found.rows], questions.offsets[found.rows + 1]
        answers, offsets = spans(starts, np.minimum(stops, starts + ANSWERS))
        asked = owners(offsets)
        order = np.argsort(-built_in(found.values, layout), axis=1, kind="stable")
        ordered = np.take_along_axis(found.pages, order, 1)
        hits, place = np.nonzero((ordered[asked] == questions.pages[answers, None]) & (ordered[asked] >= 0))
        asked = asked[hits]
        picks = edges[:-1] + rng.integers(0, sizes, (len(asked), STRATA))
        own = np.searchsorted(edges, place, side="right") - 1
        each = np.arange(len(asked))
        picks[each, own] = picks[:, 0]
        picks[:, 0] = place
        slots = order[asked[:, None], picks]
        features, prior = prepared(found.values[asked[:, None], slots], layout)
        stands_for = np.log(np.repeat(sizes, sizes), dtype=np.float32)[picks]
        extra = np.where(found.pages[asked[:, None], slots] >= 0, prior + stands_for, np.float32(-60))
        parts.append(
            Lessons(features, found.circumstances[asked], extra, (1 / np.diff(offsets)[asked]).astype(np.float32))
        )
    return parts
