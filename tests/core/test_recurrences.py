from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ctq_spark.core import clusters, site_model
from ctq_spark.core.dwell import BINS, MISSING
from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.levels import group_counts
from ctq_spark.core.recurrences import expect, filtered, log_likelihoods, views_of, viterbi
from ctq_spark.synthetic import plant_histories
from tests.builders import histories_of
from tests.core.dense import dense, hmmlearn_of, random_histories, random_site


@pytest.mark.parametrize("interests", [1, 3, 6])
def test_forward_backward_and_viterbi_equal_enumeration(interests):
    site, histories = random_site(interests, 9), random_histories(5, 9)
    stays = np.ones((1, interests, BINS + 1))
    stays[0, :, :BINS] = np.random.default_rng(1).dirichlet(np.ones(BINS), interests)
    own = site.emissions[None, :4] * np.float32(0.5)
    chains, views = site.chains._replace(stays=stays, own=own), views_of(histories, 600)
    emissions = dense(site, np.concatenate([own[0], site.emissions[4:]]))

    logs, path, last = np.zeros(5), [], np.zeros((5, interests))
    starts, moves = np.zeros(interests), np.zeros((interests, interests))
    smoothed = np.zeros((histories.n_views, interests))
    for first, stop in pairwise(histories.session_offsets):
        paths = np.array(list(product(range(interests), repeat=stop - first)))
        evidence = emissions[paths, histories.pages[first:stop]] * stays[0, paths, views.bins[first:stop]]
        joint = site.starts[paths[:, 0]] * site.transitions[paths[:, :-1], paths[:, 1:]].prod(1) * evidence.prod(1)
        visitor, chances = histories.view_visitors[first], joint / joint.sum()
        logs[visitor] += np.log(joint.sum())
        path += paths[joint.argmax()].tolist()
        np.add.at(starts, paths[:, 0], chances)
        np.add.at(moves, (paths[:, :-1], paths[:, 1:]), chances[:, None])
        np.add.at(smoothed, (np.arange(first, stop), paths), chances[:, None])
        last[visitor] = smoothed[stop - 1]

    found_logs, found_last = filtered(views, chains)
    assert_allclose(found_logs[0], logs)
    for visitor, page in enumerate(histories.pages[histories.view_offsets[1:] - 1]):
        assert_allclose(np.bincount(site.support[page], found_last[visitor, :, 0], interests), last[visitor], 1e-6)
    assert viterbi(views, chains, np.zeros(5, np.int64)).tolist() == path
    counts = expect(views, chains, np.full((1, 5), 2.0), 9)
    assert_allclose(counts.starts[0], 2 * starts)
    assert_allclose(counts.transitions[0], 2 * moves)
    assert_allclose(dense(site, counts.emissions[0]), 2 * smoothed.T @ np.eye(9)[histories.pages])
    assert_allclose(counts.stays[0], 2 * smoothed.T @ np.eye(BINS + 1)[views.bins])
    timed = histories.dwell >= 0
    assert_allclose(counts.dwell_sums[0], 2 * smoothed[timed].T @ histories.dwell[timed, None] ** np.arange(3))


@pytest.mark.parametrize(("interests", "longest"), [(4, 8), (16, 8), (16, 10_000)])
def test_baum_welch_and_viterbi_equal_hmmlearn(interests, longest):
    site, histories = random_site(interests, 40), random_histories(30 if longest < 100 else 2, 40, longest)
    views, data = views_of(histories, 600), (histories.pages[:, None], np.diff(histories.session_offsets))
    even = 1 + site_model.ROW_PRIOR / interests
    pseudo_views = 1 + dense(site, site_model.PAGE_PRIOR * site.affinity)
    peer = hmmlearn_of(site, n_iter=5, startprob_prior=even, transmat_prior=even, emissionprob_prior=pseudo_views)
    assert log_likelihoods(views, site.chains).sum() == pytest.approx(peer.score(*data))
    # Long sessions have equally likely paths, so compare their probability.
    path = viterbi(views, site.chains, np.zeros(views.n_visitors, np.int64))
    steps = np.where(views.opens, site.starts[path], site.transitions[np.roll(path, 1), path])
    assert np.log(steps * peer.emissionprob_[path, views.pages]).sum() == pytest.approx(peer.decode(*data)[0], 1e-12)

    peer.fit(*data)
    site = site_model.trained(site, views, 5)
    assert_allclose(site.starts, peer.startprob_, 1e-4)
    assert_allclose(site.transitions, peer.transmat_, 1e-4)
    assert_allclose(dense(site, site.emissions), peer.emissionprob_, 1e-4)


def test_unknown_pages_are_stepped_over():
    site = random_site(5, 9)
    gappy = histories_of([[[UNKNOWN, 1, UNKNOWN, 2], [UNKNOWN], [3]], [[UNKNOWN]], []])
    clean = histories_of([[[1, 2], [3]], [], []])
    logs = [log_likelihoods(views_of(histories, 600), site.chains) for histories in (gappy, clean)]
    assert_allclose(*logs)
    assert logs[0][0, 0] < 0


def assert_rises(objectives):
    assert np.diff(objectives).min() > -1e-3
    assert objectives[-1] > objectives[0] + 10


def test_no_site_step_lowers_the_objective():
    site, views = random_site(6, 80), views_of(plant_histories(300, 8).histories, 600)
    objectives = []
    for _ in range(40):
        counts, used = site_model.site_counts(site, views), site.affinity > 0
        prior = site_model.ROW_PRIOR / 6 * (np.log(site.starts).sum() + np.log(site.transitions).sum())
        prior += site_model.PAGE_PRIOR * site.affinity[used] @ np.log(site.emissions[used], dtype=float)
        objectives.append(counts.log_likelihood[0] + prior)
        site = site_model.maximised(site, counts)
    assert_rises(objectives)


@pytest.mark.parametrize("head", [0, 30, 80])
def test_no_mixture_step_lowers_the_objective(head):
    views = views_of(plant_histories(300, 8).histories, 600)
    site = site_model.trained(random_site(6, 80), views, 10)
    mixture = clusters.estimated(site, group_counts(site, views, np.arange(300) % 3))
    objectives = []
    for _ in range(30):
        counts, _ = clusters.mixture_counts(site, mixture, views, head)
        tables = mixture.starts, mixture.transitions, mixture.stays[..., :MISSING]
        prior = sum((pseudo * np.log(table)).sum() for pseudo, table in zip(clusters.priors(site), tables, strict=True))
        prior += clusters.SIZE_PRIOR * np.log(mixture.weights).sum()
        shared = site.emissions[: mixture.emissions.shape[1]].astype(float)
        prior += clusters.EMISSION_PRIOR * (shared * np.log(mixture.emissions / shared)).sum()
        objectives.append(counts.log_likelihood[0] + prior)
        mixture = clusters.estimated(site, counts)
    assert_rises(objectives)
    for own in mixture.emissions:
        assert_allclose(dense(site, np.concatenate([own, site.emissions[head:]])).sum(1), 1, 1e-5)
