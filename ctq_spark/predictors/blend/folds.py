"""More questions to learn from, by replaying earlier moments of the sample.

One moment shows one set of pages on their way up or down, and a ranker fitted on it alone learns those pages.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctq_spark.core.counts import tabulate
from ctq_spark.evaluation.questions import ask
from ctq_spark.predictors.base import Questions, Site, Training
from ctq_spark.predictors.blend.counts import DAY, blend_counts
from ctq_spark.predictors.blend.evidence import Evidence
from ctq_spark.predictors.blend.names import Names

FOLDS = 7
EARLIEST = 0.2
PAIR_VIEWS = 200_000
FEWEST_CLICKS = 200
HORIZON = DAY / 2


class Fold(NamedTuple):
    """What was known at one moment, and what visitors did next."""

    site: Site
    evidence: Evidence
    questions: Questions


def earlier_folds(training: Training, names: Names, questions: int) -> Iterator[Fold]:
    """At evenly spaced moments, with about this many clicks in all."""
    sample = training.sample
    clicks = np.sort(np.delete(sample.times, sample.session_offsets[:-1]))
    if len(clicks) < FEWEST_CLICKS:
        return
    # The HMMs have seen these questions' answers, so they are given no say here.
    settings = training.settings.blend.model_copy(update={"clusters": False})
    pages, *pairs = blend_counts(settings)
    moments = np.quantile(clicks, np.linspace(EARLIEST, 1, FOLDS + 1))
    for moment, following in zip(moments[:-1], moments[1:], strict=True):
        known = sample.before(moment)
        if not known.n_views:
            continue
        site = replace(training.site, now=float(known.times.max()))
        recent = known.where(known.times >= np.sort(known.times)[-PAIR_VIEWS:][0])
        counts = {
            count.name: tabulate([count.entries(known if count is pages else recent, site)], count.per_row)
            for count in (pages, *pairs)
        }
        asked = ask(
            sample.before(max(following, moment + HORIZON * (len(clicks) > questions))),
            moment,
            site,
            questions // FOLDS,
        )
        yield Fold(site, Evidence.of(counts, names, settings), asked)
