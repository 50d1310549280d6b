from math import lgamma

import numpy as np
import pytest
from pytest import approx
from scipy.special import rel_entr

from ctq_spark.predictors.mixture_fit import Classes, Clicks, cluster_by_merging, em_pass
from tests.builders import histories_of
from tests.predictors.small import Small, contexts_of

SESSIONS = [[0, 1, 2, 0], [0, 2, 1], [1, 2, 1, 0]]


def clicks_and_dense(prior=2.0):
    """The sparse clicks, each visitor's dense counts with the start as row 3, and the prior's mean."""
    small = Small("markov", SESSIONS, 4)
    counts = np.zeros((3, 4, 3))
    for visitor, session in enumerate(SESSIONS):
        np.add.at(counts[visitor], ([3, *session[:-1]], session), 1)
    base = (counts.sum(0) + small.site.popularity[:3]) / (counts.sum((0, 2))[:, None] + 1)
    return Clicks.of(small.training.sample, 6).centred_on(small.model.chain, prior), counts, base


def estimates(counts, base, prior=2.0):
    return (counts + prior * base) / (counts.sum(-1, keepdims=True) + prior)


def circling(visitors=40):
    """Two classes that view the same pages, in opposite orders."""
    random = np.random.default_rng(0)
    steps = np.where(random.random((visitors, 20)) < 0.9, 1, 2) * np.where(np.arange(visitors) % 2, 1, -1)[:, None]
    return ((random.integers(6, size=(visitors, 1)) + steps.cumsum(1)) % 6).tolist()


def test_one_pass_of_em():
    clicks, counts, base = clicks_and_dense()
    membership = np.array([[0.9, 0.1], [0.3, 0.7], [0.5, 0.5]])
    chains = estimates(np.einsum("vk,vij->kij", membership, counts), base)
    joint = np.array([2.7, 2.3]) / 5 * (chains[None] ** counts[:, None]).prod((2, 3))
    assert em_pass(clicks, membership)[0] == approx(joint / joint.sum(1, keepdims=True))


def test_the_posterior_never_falls():
    small = Small("markov", circling())
    clicks = Clicks.of(small.training.sample, 6).centred_on(small.model.chain, 5.0)
    membership, objectives = np.random.default_rng(0).dirichlet(np.ones(3), 40), []
    for _ in range(30):
        membership, objective = em_pass(clicks, membership)
        objectives.append(objective)
    assert np.diff(objectives).min() > -1e-6
    assert objectives[-1] > objectives[0] + 100


def test_divergence_is_the_symmetrised_mean_row_kl():
    def divergence(first, second):
        a, b = estimates(first, base), estimates(second, base)
        return (rel_entr(a, b) + rel_entr(b, a)).sum() / 8

    clicks, counts, base = clicks_and_dense()
    classes = Classes(clicks)
    assert classes.divergences[0, 1] == approx(divergence(counts[0], counts[1]))
    classes.merge(0, 2)
    assert classes.divergences[1, 0] == approx(divergence(counts[0] + counts[2], counts[1]))


def test_a_merge_gains_the_rise_in_the_posterior():
    def posterior(*members):
        sums = counts[list(members)].sum(0)
        cells = sum(lgamma(n + 2 * p) - lgamma(2 * p) for n, p in zip(sums.flat, base.flat, strict=True))
        return cells + sum(lgamma(2) - lgamma(2 + n) for n in sums.sum(1)) + lgamma(len(members))

    clicks, counts, base = clicks_and_dense()
    classes = Classes(clicks)
    assert classes.gains[0, 2] == approx(posterior(0, 2) - posterior(0) - posterior(2))
    classes.merge(0, 2)
    assert classes.gains[1, 0] == approx(posterior(0, 1, 2) - posterior(0, 2) - posterior(1))


@pytest.mark.parametrize("settings", [{"chains": 2}, {"method": "merge"}, {"method": "merge", "merge_visitors": 20}])
def test_the_path_so_far_picks_the_chain(settings):
    small = Small("mixture", circling(), mixture=settings)
    assert small.model.shares == approx([0.5, 0.5], abs=0.01)
    assert small.scores([0, 1, 2, 3])[4] > 0.7
    assert small.scores([0, 5, 4, 3])[2] > 0.7


def test_prediction_averages_the_chains_by_their_posterior():
    sessions = circling()
    small = Small("mixture", sessions, mixture={"chains": 2})
    counts = np.zeros((2, 7, 6))
    for visitor, session in enumerate(sessions):
        np.add.at(counts[visitor % 2], ([6, *session[:-1]], session), 1)
    chains = estimates(counts, estimates(counts.sum(0), small.site.popularity, 1), 20)
    posterior = chains[:, 6, 0] * chains[:, 0, 1]
    assert small.scores(contexts_of([[0, 1]])) == approx(posterior @ chains[:, 1] / posterior.sum(), rel=1e-3)


def test_merging_finds_the_classes():
    labels = cluster_by_merging(histories_of([[session] for session in circling()]), 6)
    assert list(labels == labels[0]) == [True, False] * 20
    assert labels.max() == 1
