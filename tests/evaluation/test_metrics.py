import numpy as np
from pytest import approx
from scipy import stats

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.ragged import offsets_of
from ctq_spark.evaluation.metrics import answer_ranks, estimate, interval, list_metrics, moments, reciprocal_ranks
from ctq_spark.predictors.base import Questions, Scored


def flat(lists):
    return offsets_of([len(items) for items in lists]), np.array([x for items in lists for x in items], np.int32)


def asked(lists, answers):
    return Scored(*flat(lists), None, None, None), Questions(None, None, *flat(answers), None)


def test_each_metric_by_hand():
    lists, questions = asked([[5, 6, 7, 8], [1, 2], [], [0]], [[8, 6, 9], [1], [3], [UNKNOWN]])
    ranks = answer_ranks(lists, questions)
    assert list(ranks) == [4, 2, np.inf, 1, np.inf, np.inf]
    assert list(reciprocal_ranks(lists, questions)) == [1 / 2, 1, 0, 0]
    found = list_metrics(ranks, questions.offsets, (1, 4))
    assert list(found["hit_rate", 1]) == list(found["mrr", 1]) == list(found["ndcg", 1]) == [0, 1, 0, 0]
    assert list(found["mrr", 4]) == [1 / 2, 1, 0, 0]
    assert list(found["precision", 4]) == [2 / 4, 1 / 4, 0, 0]
    assert list(found["recall", 4]) == [2 / 3, 1, 0, 0]
    assert found["ndcg", 4][0] == approx((1 / np.log2(3) + 1 / np.log2(5)) / (1 + 1 / np.log2(3) + 1 / 2))


def test_no_questions():
    assert len(reciprocal_ranks(*asked([], []))) == 0


def test_one_question_each_gives_the_usual_interval():
    values = np.random.default_rng(0).random(50)
    assert interval(values, np.arange(50))[1:] == approx(stats.norm.interval(0.95, values.mean(), stats.sem(values)))


def test_repeating_a_visitors_questions_adds_no_certainty():
    values, visitors = np.random.default_rng(0).random(50), np.arange(50)
    assert interval(np.repeat(values, 9), np.repeat(visitors, 9)) == approx(interval(values, visitors))


def test_one_visitor_gives_no_interval():
    assert interval(np.array([0.0, 1.0]), np.array([7, 7])) == (0.5, -np.inf, np.inf)


def test_blocks_add_up():
    random = np.random.default_rng(0)
    values, visitors = random.random(300), random.integers(40, size=300)
    sums = sum(moments(values[block], visitors[block]) for block in (visitors < 15, visitors >= 15))
    assert estimate(sums) == approx(interval(values, visitors))


def test_the_interval_holds_the_truth_19_times_in_20():
    random, held = np.random.default_rng(0), 0
    for _ in range(1000):
        visitors = np.repeat(np.arange(300), random.geometric(0.2, 300))
        _, low, high = interval(random.random(len(visitors)) < random.beta(1, 1, 300)[visitors], visitors)
        held += low < 0.5 < high
    assert 925 < held < 970
