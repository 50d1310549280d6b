"""Random models, and the same models written out in full for the oracles."""

from dataclasses import replace

import numpy as np
from hmmlearn.hmm import CategoricalHMM

from ctq_spark.core.placing import strongest
from ctq_spark.core.site_model import first_guess
from tests.builders import histories_of


def random_site(interests, pages, seed=0):
    random = np.random.default_rng(seed)
    scores = random.random((pages, interests)) + (np.arange(pages)[:, None] % interests == np.arange(interests))
    site = first_guess(*strongest(scores), random.integers(1, 20, pages), interests, 600.0)
    mean = random.uniform(5, 60, interests)
    return replace(
        site,
        starts=random.dirichlet(np.ones(interests)),
        transitions=random.dirichlet(np.ones(interests), interests),
        moments=np.column_stack([mean, mean**2 * random.uniform(1.2, 3, interests)]),
        ending=0.3,
    )


def random_histories(visitors, pages, longest=4, seed=0):
    random = np.random.default_rng(seed)
    sessions = [
        [random.integers(0, pages, random.integers(1, longest + 1)).tolist() for _ in range(random.integers(1, 4))]
        for _ in range(visitors)
    ]
    return histories_of(sessions, random.exponential(30, sum(len(s) for visitor in sessions for s in visitor)))


def dense(site, by_slot):
    """[interests, pages]"""
    table = np.zeros((site.n_interests, len(by_slot)))
    np.add.at(table, (site.support[: len(by_slot)], np.arange(len(by_slot))[:, None]), by_slot)
    return table


def hmmlearn_of(site, **options):
    model = CategoricalHMM(
        site.n_interests, n_features=len(site.support), init_params="", implementation="scaling", tol=-np.inf, **options
    )
    model.startprob_, model.transmat_, model.emissionprob_ = site.starts, site.transitions, dense(site, site.emissions)
    return model
