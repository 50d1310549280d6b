"""The answers that are not a next page, by page name."""

from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
from pytest import approx

from ctq_spark.answers import Answers
from ctq_spark.core.histories import UNKNOWN
from ctq_spark.errors import UserError
from tests.builders import histories_of
from tests.predictors.small import Small, contexts_of
from tests.predictors.test_formulas import DWELL, MATRIX, PLAIN, SESSIONS, WAITS

PAGES = ["/p0", "/p1", "/p2", "/p3"]


class Loaded(Answers):
    def __init__(self, name, private=()):
        small = Small(name, histories_of([SESSIONS], DWELL), **PLAIN)
        self._eligible = ~np.isin(PAGES, private)
        self.site = replace(small.site, vocabulary=replace(small.site.vocabulary, public=self._eligible))
        self.model, self.model_name = small.model, name

    def _contexts(self, pages, dwell=None, visitor=None, referrer=None):
        return contexts_of([[PAGES.index(page) if page in PAGES else UNKNOWN for page in pages]])


def test_all_above_a_threshold():
    assert dict(Loaded("markov").above(["/p0"], 0.3)) == approx({"/p1": 2 / 3, "/p2": 1 / 3})
    assert dict(Loaded("markov").above(["/p0"], 0.34)) == approx({"/p1": 2 / 3})


def test_a_page_is_prefetched_when_its_expected_benefit_exceeds_its_cost():
    sent = [[chance.page for chance in Loaded("markov").prefetch(["/p0"], benefit=b, cost=2)] for b in (1, 4, 7)]
    assert sent == [[], ["/p1"], ["/p1", "/p2"]]


def test_pages_ahead_pass_through_a_private_page_without_naming_it():
    expected = dict(zip(PAGES, np.linalg.matrix_power(MATRIX, 3)[0], strict=True))
    del expected["/p1"]
    assert dict(Loaded("markov", ["/p1"]).pages_ahead(["/p3", "/p0"], 3)) == approx(expected)


def test_tours():
    assert Loaded("markov").tours(["/p0"], 2, n=1) == [(("/p1", "/p2"), approx(4 / 9))]
    assert Loaded("markov", ["/p1"]).tours(["/p0"], 2) == [(("/p2", "/p3"), approx(1 / 6))]
    assert Loaded("markov").tours([], 2, n=1) == [(("/p0", "/p1"), approx(3 / 5 * 2 / 3))]
    assert Loaded("markov").tours(["/p0"], 9) == Loaded("markov").tours(["/unknown"], 2) == []


def test_when_and_where():
    loaded = Loaded("continuous-time", ["/p0"])
    wait = loaded.next_click_wait(["/p1"])
    assert (wait.mean, wait.within(WAITS[1]), wait.quantile(0.5)) == approx((WAITS[1], 1 - exp(-1), WAITS[1] * log(2)))
    assert loaded.pages_at(["/p1"], 0) == [("/p1", 1)]
    assert {chance.page for chance in loaded.pages_at(["/p1"], 60)} == {"/p1", "/p2", "/p3"}
    assert [(item.page, item.seconds) for item in loaded.attention(1)] == [("/p1", approx(WAITS[1]))]


@pytest.mark.parametrize(
    ("name", "ask", "message"),
    [
        ("popular", lambda r: r.pages_ahead(["/p0"], 2), 'model="markov"'),
        ("popular", lambda r: r.tours(["/p0"], 2), 'model="markov"'),
        ("multistep", lambda r: r.prefetch(["/p0"]), 'model="markov"'),
        ("markov", lambda r: r.attention(), 'model="continuous-time"'),
        ("markov", lambda r: r.pages_ahead(["/p0"], 10**9), "clicks must be"),
        ("markov", lambda r: r.above(["/p0"], 0), "probability must be"),
        ("markov", lambda r: r.prefetch([]), "pages must hold"),
        ("continuous-time", lambda r: r.pages_at(["/p0"], float("nan")), "seconds must be"),
    ],
)
def test_what_cannot_be_answered_says_why(name, ask, message):
    with pytest.raises(UserError, match=message):
        ask(Loaded(name))
