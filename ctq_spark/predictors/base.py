"""What every predictor is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ctq_spark.core.counts import CountTable, Entries
from ctq_spark.core.histories import UNKNOWN, Histories
from ctq_spark.core.segments import Segments
from ctq_spark.core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from ctq_spark.predictors.settings import PredictorSettings

PAST_VIEWS = 200
"""A visitor's stored state holds this many of their newest views."""


@dataclass(frozen=True)
class Site:
    """What all the models of a run share."""

    vocabulary: Vocabulary
    now: float
    """The time of the last training view, in epoch seconds. Time decay is measured from it."""
    popularity: np.ndarray
    """float64 [pages]: time-decayed share of views; zero only for a page with no view up to `now`."""
    segments: Segments

    @cached_property
    def most_popular(self) -> np.ndarray:
        """int32 [pages]: the last fallback of every model."""
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)


@dataclass(frozen=True)
class Contexts:
    """A batch of visitors to answer for. One with no current session asks for their next visit."""

    current: Histories
    """The session so far. Its `times` mean nothing, since a caller gives only pages and dwell."""
    past: Histories
    """The newest PAST_VIEWS training views; none for a new visitor."""
    membership: np.ndarray
    """float32 [contexts, clusters], given the training views."""
    stationary: np.ndarray
    """float32 [contexts, interests], given the training views."""
    last_names: pa.StringArray | None = None
    """The name of the page that each visitor is on, where known. It places a page outside the vocabulary."""

    def __len__(self) -> int:
        return self.current.n_visitors

    @cached_property
    def lengths(self) -> np.ndarray:
        """int64 [contexts]: views in the session so far."""
        return np.diff(self.current.view_offsets)

    def page(self, back: int = 0) -> np.ndarray:
        """int32 [contexts]: the page `back` clicks before the present one, or UNKNOWN."""
        index = np.where(self.lengths > back, self.current.view_offsets[1:] - 1 - back, -1)
        return np.append(self.current.pages, np.int32(UNKNOWN))[index]

    def take(self, rows: np.ndarray) -> "Contexts":
        names = None if self.last_names is None else self.last_names.take(rows)
        return Contexts(
            self.current.take(rows), self.past.take(rows), self.membership[rows], self.stationary[rows], names
        )


@dataclass(frozen=True)
class Questions:
    """Contexts and what came next: one page for a next click, the distinct pages of the session for a next visit."""

    contexts: Contexts
    visitors: np.ndarray
    """int64 [questions]: equal for the questions of one visitor."""
    offsets: np.ndarray
    """int64 [questions + 1]"""
    pages: np.ndarray
    """int32 [answers]; UNKNOWN can only be missed."""
    dwell: np.ndarray
    """float32 [answers]: how long the visitor then stayed, or NO_DWELL."""

    def __len__(self) -> int:
        return len(self.contexts)


@dataclass(frozen=True)
class Request:
    """Which pages a list may hold, and how many."""

    n: int
    eligible: np.ndarray
    """bool [pages]"""
    exclude_seen: bool = False

    def among(self, order: np.ndarray, contexts: int) -> np.ndarray:
        """An order of pages for each context to walk. Many contexts are spared the ineligible ones."""
        return order[self.eligible[order]] if contexts > 4 else order

    def wanted(self, contexts: Contexts) -> np.ndarray:
        """int64 [contexts]: this many eligible candidates are sure to fill a list."""
        seen = contexts.lengths + np.diff(contexts.past.view_offsets)
        return self.n + (seen if self.exclude_seen else np.minimum(contexts.lengths, 1))


class Scored(NamedTuple):
    """Pages for each context, each at most once. A model's need no order, and may be too few or ineligible."""

    offsets: np.ndarray
    """int64 [contexts + 1]"""
    pages: np.ndarray
    """int32"""
    scores: np.ndarray
    """float64, above zero."""
    reasons: np.ndarray
    """int8: a `Reason`."""
    subjects: np.ndarray
    """int32: the page, interest or cluster that the reason speaks of, or UNKNOWN."""


@dataclass(frozen=True)
class Count:
    """A sparse table that Spark sums over all visitors. Models that ask for the same name share one."""

    name: str
    entries: Callable[..., Entries] = field(compare=False)
    """The weights from the histories of one block of whole visitors, and the site."""
    per_row: int = 100
    limit: int = 2_000_000
    """At most this many entries in all, so that the model can be shipped to workers."""
    half_lives: tuple[float, ...] = ()
    """Seconds, for each column. A table that states them can be updated, and its `entries` takes `since`."""


@dataclass(frozen=True)
class Training:
    """What a model learns from. None of it is later than `site.now`."""

    site: Site
    counts: Mapping[str, CountTable]
    sample: Histories
    """A seeded sample of whole visitors, bounded in views. It is everyone on a small site."""
    settings: "PredictorSettings"
    links: np.ndarray | None = None
    """int32 [links, 2]: the user's link graph, from page to page."""


class Predictor(ABC):
    """A frozen dataclass of arrays, numbers, text and other such dataclasses, which is all that the codec stores.

    A run that tunes fits each model twice: on the views before the newest slice, where `tune` then sees the slice, and
    on all the views, where `fit` is handed the tuned model to take its tuned values from.
    """

    tuning_lasts: ClassVar[bool] = True
    """Whether the tuned values still mean the same with another vocabulary, so that a later night can take them."""

    @classmethod
    def counts(cls, settings: "PredictorSettings") -> list[Count]:
        """The tables that `fit` needs."""
        return []

    def held_counts(self, settings: "PredictorSettings") -> dict[str, CountTable]:
        """Those of its tables that it holds as they were counted, and that a run need not store again."""
        return {}

    @classmethod
    @abstractmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        """The model of these views. Without `tuned` it takes built-in values."""

    def tune(self, training: Training, questions: Questions) -> Self:
        """This model with whatever it learns from questions that came after its training."""
        return self

    @abstractmethod
    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        """Candidates for each context. An answer never depends on the rest of the batch."""
