"""The arrays that every stage shares, each against a plain Python version."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctq_spark import UserError
from ctq_spark.core.counts import Entries, joined, tabulate
from ctq_spark.core.histories import NO_DWELL, Histories
from ctq_spark.predictors.base import Contexts, Request, Scored
from ctq_spark.predictors.ranking import rank
from ctq_spark.store import codec
from ctq_spark.store.visitors import next_visit_contexts, visitor_rows
from tests.builders import histories_of, vocabulary_of

VISITORS = st.lists(st.lists(st.lists(st.integers(-1, 5), min_size=1, max_size=4), max_size=3), min_size=1, max_size=4)


def nested(histories):
    sessions = [part.tolist() for part in np.split(histories.pages, histories.session_offsets[1:-1])]
    ends = histories.visitor_offsets
    return [sessions[ends[v] : ends[v + 1]] for v in range(histories.n_visitors)]


@given(VISITORS, st.integers(0, 30))
def test_nothing_later_is_left_not_even_as_dwell(visitors, cut):
    histories = histories_of(visitors)
    moment = histories.times[cut] if cut < histories.n_views else np.inf
    earlier = histories.before(moment)
    assert earlier.pages.tolist() == histories.pages[:cut].tolist()
    assert earlier.n_visitors == len(visitors)
    assert (earlier.times + earlier.dwell < moment).all()
    assert np.flatnonzero(earlier.dwell == NO_DWELL).tolist() == (earlier.session_offsets[1:] - 1).tolist()


@given(VISITORS)
def test_a_visitors_stored_state_gives_back_their_sessions(visitors):
    histories, shares = histories_of(visitors), np.full((len(visitors), 2), 0.5, np.float32)
    [batch] = visitor_rows(pa.array(map(str, range(len(visitors)))), histories, shares, shares).to_batches()
    assert nested(next_visit_contexts(batch).past) == visitors
    assert nested(next_visit_contexts(batch.slice(len(visitors) - 1)).past) == visitors[-1:]


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 6), st.integers(0, 4)), max_size=60), st.integers(1, 4))
def test_count_tables_hold_each_rows_heaviest_pages(entries, per_row):
    def table(chosen):
        keys, pages, weights = np.array(chosen, np.int64).reshape(-1, 3).T
        return tabulate([Entries(keys << 40, pages, weights[:, None])], per_row)

    expected = defaultdict(Counter)
    for key, page, weight in entries:
        expected[key << 40][page] += weight
    found = joined([table([entry for entry in entries if entry[0] % 2 == odd]) for odd in (0, 1)])
    assert found.keys.tolist() == sorted(expected)
    for row, key in enumerate(found.keys):
        span = slice(*found.offsets[row : row + 2])
        best = sorted(expected[key].items(), key=lambda item: (-item[1], item[0]))[:per_row]
        assert list(zip(found.pages[span], found.weights[span, 0], strict=True)) == best
        assert found.totals[row, 0] == expected[key].total()


@given(
    st.dictionaries(st.integers(0, 7), st.sampled_from([0.1, 0.2, 0.7])),
    st.lists(st.booleans(), min_size=8, max_size=8),
    st.integers(1, 9),
    st.booleans(),
)
def test_lists_are_full_eligible_and_in_order(scores, eligible, n, exclude_seen):
    popularity = np.array([1, 3, 3, 2, 8, 5, 4, 6]) / 32
    site = SimpleNamespace(popularity=popularity, most_popular=np.argsort(-popularity, kind="stable").astype(np.int32))
    pages = np.array(list(scores), np.int32)
    found = Scored(np.array([0, len(pages)]), pages, np.array([*scores.values()], float), pages.astype(np.int8), pages)
    contexts = Contexts(histories_of([[[1, 2]]]), histories_of([[[3]]]), np.ones((1, 1)), np.ones((1, 1)))
    lists = rank(SimpleNamespace(score=lambda *_: found), site, contexts, Request(n, np.array(eligible), exclude_seen))

    allowed = [page for page in range(8) if eligible[page] and page not in ({1, 2, 3} if exclude_seen else {2})]
    assert lists.pages.tolist() == sorted(allowed, key=lambda p: (-scores.get(p, 0), -popularity[p], p))[:n]
    assert (np.diff(lists.scores) <= 0).all()


def test_the_codec_restores_nested_models_from_shuffled_parts(monkeypatch):
    monkeypatch.setattr(codec, "PART_BYTES", 100)
    model = {"views": histories_of([[[0, 1]]]), 3: (vocabulary_of(["/ü"]), None, np.float32(0.5))}
    stored = codec.encode(model)
    found = codec.decode(stored.take(np.random.default_rng(0).permutation(len(stored))))
    assert isinstance(found["views"], Histories)
    assert found["views"].dwell.tolist() == [10, NO_DWELL]
    assert (found[3][0].names.to_pylist(), *found[3][1:]) == (["/ü"], None, 0.5)


@dataclass
class Foreign:
    value: int


def test_a_table_cannot_name_other_code():
    with pytest.raises(UserError, match="does not have"):
        codec.decode(codec.encode(Foreign(1)))
