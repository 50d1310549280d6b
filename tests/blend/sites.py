"""Blends of small made-up sites."""

import numpy as np
import pyarrow as pa

from ctq_spark.core.histories import Histories
from ctq_spark.core.settings import SegmentSettings
from ctq_spark.predictors.base import Contexts, Request
from ctq_spark.predictors.ranking import rank
from ctq_spark.predictors.settings import PredictorSettings
from tests.builders import histories_of, vocabulary_of
from tests.predictors.local import train_locally


class Trained:
    """`visitors` is Histories, or a list of visitors, each a list of sessions. They come an hour apart."""

    def __init__(self, visitors, pages, **settings):
        histories = visitors if isinstance(visitors, Histories) else histories_of(visitors)
        segments = SegmentSettings(interests=4, max_clusters=3)
        settings = PredictorSettings(blend=settings)
        self.site, models = train_locally(histories, vocabulary_of(pages), ["blend"], settings, segments)
        self.model = models["blend"]

    def contexts(self, session=(), past=(), dwell=None, name=None):
        earlier = histories_of([list(past)], start=self.site.now - 86_400)
        current = histories_of([[list(session)] if session else []], dwell)
        return Contexts(current, earlier, *self.site.segments.profiles(earlier), pa.array([name], pa.string()))

    def ranked(self, session=(), n=5, eligible=None, exclude_seen=False, **context):
        eligible = np.ones(len(self.site.vocabulary), bool) if eligible is None else eligible
        return rank(self.model, self.site, self.contexts(session, **context), Request(n, eligible, exclude_seen))

    def first(self, session=(), **options):
        """The page, reason and subject at the head of the list."""
        found = self.ranked(session, **options)
        return found.pages[0], found.reasons[0], found.subjects[0]
