"""What every model must do, in every variant."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from ctq_spark.core.histories import UNKNOWN, Histories
from ctq_spark.core.ragged import owners
from ctq_spark.evaluation.metrics import reciprocal_ranks
from ctq_spark.predictors.base import Contexts, Request
from ctq_spark.predictors.questions import ask
from ctq_spark.predictors.ranking import rank
from ctq_spark.predictors.reasons import Explainer
from ctq_spark.predictors.registry import NAMES, PROBABILISTIC, predictor_class
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.serving import new_visitors
from ctq_spark.store.codec import decode, encode
from ctq_spark.synthetic import plant_histories
from ctq_spark.training.holdout import choose_moment, split_questions
from tests.builders import histories_of, vocabulary_of
from tests.core.local import fit_locally
from tests.predictors.local import training_of

VARIANTS = {name: (name, {}) for name in NAMES} | {
    f"{name}:{key}={value}": (name, {name.replace("-", "_"): {key: value}})
    for name, key, value in [
        ("markov", "prior", 0),
        ("markov-grouped", "by", "category"),
        ("markov-grouped", "by", "transitions"),
        ("multistep", "combine", "max"),
        ("higher-order", "combine", "longest"),
        ("higher-order", "combine", "vote"),
        ("higher-order", "min_confidence", 0.3),
        ("higher-order", "prune_errors", True),
        ("mixture", "method", "merge"),
        ("interest-rules", "concepts", "category"),
        ("interest-rules", "concepts", "directory"),
        ("continuous-time", "rates", "survival"),
        ("referrer", "use", "space"),
        ("referrer", "use", "linked"),
    ]
}
pytestmark = pytest.mark.parametrize("variant", VARIANTS)


@cache
def world():
    """Training views, their vocabulary with every fourth page private, segments, and two sets of later questions."""
    histories, vocabulary = plant_histories(500, 14, links=0.5).for_training()
    vocabulary = replace(vocabulary, public=np.arange(len(vocabulary)) % 4 != 1)
    moment = choose_moment(histories)
    earlier = histories.before(moment)
    earlier = earlier.take(np.flatnonzero(np.diff(earlier.visitor_offsets)))
    segments = fit_locally(earlier, vocabulary)
    site = training_of(earlier, vocabulary, [], PredictorSettings(), segments).site
    return earlier, site, split_questions(histories, moment, site)[0], ask(histories, moment, site, 150)


def fitted(variant, histories, vocabulary, segments, questions):
    name, settings = VARIANTS[variant]
    training = training_of(histories, vocabulary, [name], PredictorSettings(**settings), segments)
    model = predictor_class(name).fit(training)
    return model.fit(training, model.tune(training, questions))


@cache
def trained(variant):
    histories, site, tuning, questions = world()
    return fitted(variant, histories, site.vocabulary, site.segments, tuning), site, questions


def public(site, n=10, **options):
    return Request(n, site.vocabulary.public, **options)


def odd_contexts(site):
    """New visitors: with no page, unknown pages here and there, and a very long session."""
    sessions = [[], [[UNKNOWN]], [[0, UNKNOWN]], [[UNKNOWN, 0]], [[UNKNOWN] * 3], [[0, 2, 3, 4] * 50]]
    names = pa.array([None, "/new/page", "", site.vocabulary.names[0].as_py(), None, None], pa.string())
    return new_visitors(site, histories_of(sessions), names)


def assert_same(found, expected):
    assert found.scores == pytest.approx(expected.scores, rel=1e-5)
    for field in ("offsets", "pages", "reasons", "subjects"):
        assert np.array_equal(getattr(found, field), getattr(expected, field)), field


def test_lists_are_full_ordered_distinct_and_leave_out_the_present_page(variant):
    model, site, questions = trained(variant)
    for contexts in (questions.contexts, odd_contexts(site)):
        found = rank(model, site, contexts, public(site))
        pages, scores = found.pages.reshape(len(contexts), 10), found.scores.reshape(len(contexts), 10)
        assert np.isfinite(scores).all() and (scores > 0).all() and (np.diff(scores) <= 0).all()
        assert (np.diff(np.sort(pages)) > 0).all()
        assert (pages != contexts.page()[:, None]).all()


def test_candidates_are_distinct_and_probabilities_stay_under_one(variant):
    model, site, questions = trained(variant)
    found = model.score(site, questions.contexts, public(site))
    rows = owners(found.offsets)
    assert len(np.unique(rows << 32 | found.pages)) == len(rows)
    if VARIANTS[variant][0] in PROBABILISTIC:
        filled = rank(model, site, questions.contexts, public(site, n=1000))
        totals = np.maximum(*(np.bincount(owners(s.offsets), s.scores, len(questions)) for s in (found, filled)))
        assert totals[questions.contexts.lengths > 0].max() < 1.0001


def test_a_rare_page_is_in_no_list_and_no_reason(variant):
    model, site, questions = trained(variant)
    found = rank(model, site, questions.contexts, public(site, n=1000))
    assert site.vocabulary.public[found.pages].all()
    assert np.diff(found.offsets).min() >= site.vocabulary.public.sum() - 1
    reasons = Explainer(site)(found.reasons, found.subjects).unique().to_pylist()
    words = {word for reason in reasons for word in reason.split()}
    assert not words & set(site.vocabulary.names.filter(~site.vocabulary.public).to_pylist())


def test_seen_pages_can_be_left_out(variant):
    model, site, questions = trained(variant)
    contexts = questions.contexts
    found = rank(model, site, contexts, public(site, exclude_seen=True))
    for seen in (contexts.current, contexts.past):
        assert not np.isin(owners(found.offsets) << 32 | found.pages, seen.view_visitors << 32 | seen.pages).any()


def test_a_batch_equals_single_answers(variant):
    model, site, questions = trained(variant)
    for contexts in (questions.contexts.take(np.arange(0, len(questions), 11)), odd_contexts(site)):
        batch = rank(model, site, contexts, public(site))
        for row in range(len(contexts)):
            expected = type(batch)(np.array([0, 10]), *(column[10 * row : 10 * row + 10] for column in batch[1:]))
            assert_same(rank(model, site, contexts.take(np.array([row])), public(site)), expected)


def test_a_stored_model_answers_the_same(variant):
    model, site, questions = trained(variant)
    found = rank(decode(encode(model)), decode(encode(site)), questions.contexts, public(site))
    assert_same(found, rank(model, site, questions.contexts, public(site)))


def test_no_contexts_and_no_eligible_page(variant):
    model, site, questions = trained(variant)
    assert list(rank(model, site, questions.contexts.take(np.arange(0)), public(site)).offsets) == [0]
    assert not len(rank(model, site, questions.contexts, Request(5, np.zeros(len(site.vocabulary), bool))).pages)


def test_it_learns_something(variant):
    model, site, questions = trained(variant)
    request, clicks = Request(20, np.ones(len(site.vocabulary), bool)), questions.contexts.lengths > 0
    own, popular = (
        reciprocal_ranks(rank(each, site, questions.contexts, request), questions)[clicks].mean()
        for each in (model, trained("popular")[0])
    )
    assert own > popular or variant == "popular"


@pytest.mark.parametrize("sessions", [[[0]], [[0], [1]], [[0, 1]]])
def test_a_tiny_site(variant, sessions):
    histories, vocabulary = histories_of([[session] for session in sessions]), vocabulary_of(3)
    segments = fit_locally(histories, vocabulary)
    site = training_of(histories, vocabulary, [], PredictorSettings(), segments).site
    model = fitted(variant, histories, vocabulary, segments, ask(histories, np.inf, site))
    past = Histories.concatenate([histories.take(np.array([0])), Histories.empty(1)])
    contexts = Contexts(histories_of([[], [[2]]]), past, *segments.profiles(past))
    found = rank(model, site, contexts, Request(5, np.ones(3, bool)))
    assert list(np.diff(found.offsets)) == [3, 2]
    assert np.isfinite(found.scores).all()
