"""One model on a few sessions, with no time decay and no segments."""

import numpy as np

from ctq_spark.core.histories import Histories
from ctq_spark.predictors.base import Contexts, Request
from ctq_spark.predictors.registry import predictor_class
from ctq_spark.predictors.settings import PredictorSettings
from tests.builders import histories_of, vocabulary_of
from tests.predictors.local import training_of


def contexts_of(sessions):
    """New visitors, each in one of these sessions, which may be empty."""
    current = histories_of([[session] if session else [] for session in sessions])
    ones = np.ones((len(sessions), 1), np.float32)
    return Contexts(current, Histories.empty(len(sessions)), ones, ones)


class Small:
    def __init__(self, name, sessions, pages=None, categories=None, links=None, **settings):
        histories = sessions if isinstance(sessions, Histories) else histories_of([[s] for s in sessions])
        vocabulary = vocabulary_of(pages or int(histories.pages.max()) + 1, categories=categories)
        settings = PredictorSettings(**{"half_life_days": 0, **settings})
        self.training = training_of(histories, vocabulary, [name], settings, segments=None, links=links)
        self.site, self.model = self.training.site, predictor_class(name).fit(self.training)

    def tune(self, questions):
        self.model = self.model.fit(self.training, self.model.tune(self.training, questions))

    def scores(self, session):
        """The model's own score for every page."""
        size = len(self.site.vocabulary)
        contexts = session if isinstance(session, Contexts) else contexts_of([session])
        found = self.model.score(self.site, contexts, Request(size, np.ones(size, bool)))
        return np.bincount(found.pages, found.scores, size)
