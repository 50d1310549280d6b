"""What the blend does with patterns planted in small sites."""

from dataclasses import replace

import numpy as np
import pytest

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.predictors.reasons import Reason
from tests.blend.sites import Trained
from tests.builders import histories_of


@pytest.fixture(scope="module")
def ring():
    """Each of 300 pages leads to the one 7 on."""
    starts = np.random.default_rng(0).integers(300, size=1500)
    return Trained([[[(start + 7 * step) % 300 for step in range(4)]] for start in starts], 300)


def test_a_click_that_always_follows_gets_nearly_all_the_probability(ring):
    found = ring.ranked([10, 17])
    assert found.pages[0] == 24 and found.scores[0] > 0.9
    assert found.reasons[0] in (Reason.FOLLOWS, Reason.FOLLOWS_PATH) and found.subjects[0] == 17


def test_barred_pages_take_no_place_among_the_candidates(ring):
    eligible = np.arange(300) % 30 == 1
    found = ring.ranked([10, 17], n=20, eligible=eligible)
    assert found.pages[0] == 31 and sorted(found.pages) == list(np.flatnonzero(eligible))
    assert found.reasons[0] != Reason.POPULAR


def test_seen_pages_give_way_to_the_next_best(ring):
    unseen = [page for page in ring.ranked([10, 17], past=[[24]], n=7).pages if page not in (10, 24)]
    assert list(ring.ranked([10, 17], past=[[24]], exclude_seen=True).pages) == unseen[:5]


def test_a_list_may_be_longer_than_the_usual_candidates(ring):
    found = ring.ranked([10, 17], n=1000)
    assert found.pages[0] == 24 and len(set(found.pages)) == 299


def test_a_short_list_is_the_head_of_a_longer_one(ring):
    for session in ([], [10], [UNKNOWN]):
        assert list(ring.ranked(session, n=5).pages) == list(ring.ranked(session, n=40).pages[:5])


def test_the_longest_histories_fit(ring):
    assert len(ring.ranked([5, 6] * 2000, past=[[5, 6, 7] * 500]).pages) == 5


def test_training_is_repeatable():
    starts = np.random.default_rng(0).integers(30, size=400)
    first, second = (Trained([[[start, (start + 7) % 30, 30]] for start in starts], 31) for _ in range(2))
    assert first.model.clicks.network is not None
    assert np.array_equal(first.ranked([3]).scores, second.ranked([3]).scores)


def test_it_learns_that_a_glance_means_going_back():
    rng = np.random.default_rng(0)
    paths, glanced = [rng.choice(60, 3, replace=False) for _ in range(2000)], rng.random(2000) < 0.5
    visitors = [[[a, b, c, b if back else 60]] for (a, b, c), back in zip(paths, glanced, strict=True)]
    histories = histories_of(visitors, [stay for back in glanced for stay in (20, 2 if back else 200, 20, 0)])
    timed, untimed = (Trained(histories, 61, dwell=dwell) for dwell in (True, False))
    assert timed.first([1, 2, 3], dwell=[20, 200, 0])[0] == 60
    assert timed.first([1, 2, 3], dwell=[20, 2, 0])[:2] == (2, Reason.SEEN_THIS_VISIT)
    assert np.array_equal(*(untimed.ranked([1, 2, 3], dwell=[20, stay, 0]).scores for stay in (2, 200)))


@pytest.mark.parametrize("returns", [True, False])
def test_it_learns_whether_visitors_come_back_to_the_same_page(returns):
    rng = np.random.default_rng(0)
    pairs = [rng.choice(30, 2, replace=False) for _ in range(2500)]
    histories = histories_of([[[a, 30], [a if returns else b, 30]] for a, b in pairs])
    # Second visits come long after first ones, so that every moment has some of them still to come.
    site = Trained(replace(histories, times=histories.times + histories.view_sessions % 2 * 3e6), 31)
    found = site.ranked(past=[[4, 30]], n=10)
    assert (4 in found.pages) == returns
    assert not returns or found.reasons[list(found.pages).index(4)] == Reason.SEEN_BEFORE


@pytest.mark.parametrize("questions", [0, 60_000])
def test_a_page_that_is_no_longer_viewed_fades_out(questions):
    """Page 1 followed page 0 five times as often as page 2 has, but not for a week."""
    sessions = [[0, 1]] * 250 + [[0, 2], [3, 4], [4, 3], [3, 4]] * 50
    site = Trained([[session] for session in sessions], 5, questions=questions)
    assert site.first([0])[0] == 2
    assert site.ranked().pages[-1] == 1


def test_an_unknown_page_is_placed_by_its_name():
    names = ["/a/1", "/a/2", "/a/3", "/b/1", "/b/2", "/b/3"]
    site = Trained([[[0, 2]], [[1, 2]], [[3, 5]], [[4, 5]]] * 10, names)
    assert site.first([UNKNOWN], name="/a/new")[0] == 2
    assert site.first([UNKNOWN], name="/b/0")[0] == 5


def test_with_little_data_the_built_in_weights_serve():
    site = Trained([[[0, 1]], [[0, 1]], [[0, 2]], [[3]], [[3]], [[3]], [[3]]], 4)
    assert site.model.clicks.network is None
    assert site.first([0]) == (1, Reason.FOLLOWS, 0)
    assert site.first()[0] == 3
