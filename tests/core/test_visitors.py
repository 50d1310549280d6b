from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ctq_spark.core.dwell import EDGES, MISSING, MOMENT_PRIOR, binned, constrained, denoise, denoised
from ctq_spark.core.recurrences import views_of
from ctq_spark.core.site_model import site_counts
from ctq_spark.core.visitors import MOVE_PRIOR, START_PRIOR, time_shares, visitor_shares
from tests.builders import histories_of
from tests.core.dense import hmmlearn_of, random_histories, random_site


@pytest.mark.parametrize(("mean", "degrees"), [(5, 3), (30, 8), (120, 6)])
def test_the_dwell_estimator_recovers_the_exponential_mean(mean, degrees):
    random = np.random.default_rng(0)
    dwell = random.exponential(mean, 400_000) + random.chisquare(degrees, 400_000)
    moments = np.array([dwell.mean(), (dwell**2).mean()])
    assert denoise(*moments) == pytest.approx(mean, rel=0.01)
    assert not constrained(moments)


def test_the_constraint_decides_for_heavy_constant_and_zero_dwell():
    moments = np.array([[20.0, 5000], [10, 100], [0, 0]])
    assert denoised(moments).tolist() == [20, 1, 0.5]
    assert constrained(moments).all()


def test_bins_follow_their_edges():
    dwell = np.array([0, 0.3, 1.99, 2, 7.9, 8, 255, 256, 1e6], np.float32)
    assert_array_equal(binned(dwell), np.searchsorted(EDGES, dwell, "right"))
    assert binned(np.float32([-1])) == MISSING


def test_time_shares_are_the_restarting_chains_eigenvector_weighted_by_dwell():
    site, dwell = random_site(5, 9), np.arange(1.0, 6)
    limit = np.linalg.matrix_power(0.7 * site.transitions + 0.3 * site.starts, 500)[0] * dwell
    assert_allclose(time_shares(site.starts, site.transitions, dwell, 0.3), limit / limit.sum())


@pytest.mark.parametrize(("interests", "ending"), [(2, 0.3), (12, 0.3), (12, 1.0), (40, 0.001)])
def test_each_visitor_equals_hmmlearn_and_a_dense_solve(interests, ending):
    site, histories = replace(random_site(interests, 60), ending=ending), random_histories(8, 60, longest=9)
    found = visitor_shares(site, views_of(histories, 600), 3)
    for visitor in range(8):
        own = histories.take(np.array([visitor]))
        data = own.pages[:, None], np.diff(own.session_offsets)
        priors = {"startprob_prior": 1 + START_PRIOR * site.starts, "transmat_prior": 1 + MOVE_PRIOR * site.transitions}
        peer = hmmlearn_of(site, params="st", n_iter=2, **priors).fit(*data)
        timed = own.dwell >= 0
        sums = peer.predict_proba(*data)[timed].T @ own.dwell[timed, None] ** np.arange(3)
        dwell = denoised((sums[:, 1:] + MOMENT_PRIOR * site.moments) / (sums[:, :1] + MOMENT_PRIOR))
        peer.set_params(n_iter=1).fit(*data)
        assert_allclose(found[visitor], time_shares(peer.startprob_, peer.transmat_, dwell, ending), 1e-4)


def test_no_views_give_the_site_and_one_view_moves_toward_its_page():
    site = random_site(12, 60)
    nothing, one = visitor_shares(site, views_of(histories_of([[], [[7]]]), 600), 3)
    assert_allclose(nothing, time_shares(site.starts, site.transitions, denoised(site.moments), 0.3), 1e-6)
    assert one[site.support[7]].sum() > nothing[site.support[7]].sum() + 0.05


def test_a_visitor_does_not_depend_on_the_batch():
    site, histories = random_site(12, 60), random_histories(50, 60)
    order = np.arange(50)[::-1]
    forwards, backwards = (visitor_shares(site, views_of(h, 600), 3) for h in (histories, histories.take(order)))
    assert_array_equal(forwards[order], backwards)


def test_an_idle_tab_counts_as_the_limit_and_a_last_page_not_at_all():
    counts = site_counts(random_site(3, 9), views_of(histories_of([[[1, 2, 3]]], [1700, 20, 0]), 600))
    assert_allclose(counts.dwell_sums.sum((0, 1)), [2, 620, 600**2 + 400])
