"""Serving a published run from Python, with no JVM."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ctq_spark.answers import Answers
from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.errors import UserError
from ctq_spark.ingest.pages import matches, normalise_page
from ctq_spark.predictors.base import PAST_VIEWS, Contexts
from ctq_spark.predictors.ranking import rank
from ctq_spark.predictors.reasons import Explainer
from ctq_spark.serving import new_visitors
from ctq_spark.store.folder import Folder
from ctq_spark.store.runs import Record
from ctq_spark.store.visitors import VisitorIndex, next_visit_contexts, visitor_files

CACHED_VISITORS = 10_000


class Item(NamedTuple):
    page: str
    score: float
    reason: str


class Recommender(Answers):
    """One model of one published run. It never changes, so threads can share it; `refreshed` gives the next."""

    def __init__(self, folder: Folder, record: Record, model: str | None) -> None:
        self._folder, self._asked_for = folder, model
        self.run, self._publication = record.current()
        self.model_name = model or self._publication.model
        self.model = record.model(self.run, self.model_name)
        self.site = record.site(self.run)
        self._request = self._publication.request(self.site)
        self._eligible = self._request.eligible
        self._page_settings, self._merge_reloads = self.run.page_settings, self.run.section("sessions")["merge_reloads"]
        self._names: list[str] = self.site.vocabulary.names.to_pylist()
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._explain = Explainer(self.site)
        self._visitor_files = visitor_files(folder, self.run.run_id)
        self._new_visitor = new_visitors(self.site, Histories.empty(1))
        self._stored = lru_cache(CACHED_VISITORS)(self._fetch)
        self._without = lru_cache(64)(self._eligible_without)
        # Loads the compiled kernels now, so that no request waits for them.
        self.recommend(self._names[:1])
        self.recommend()

    @classmethod
    def load(cls, where: str | os.PathLike[str], model: str | None = None) -> Self:
        """The published run of an output folder, with its published model or another that it trained."""
        folder = Folder(os.fspath(where))
        return cls(folder, Record(folder), model)

    def refreshed(self) -> Self:
        """A recommender for what is published now: this one, if nothing has changed and nobody was erased."""
        record = Record(self._folder)
        is_same = record.publications[-1].finished == self._publication.finished
        if is_same and visitor_files(self._folder, self.run.run_id) == self._visitor_files:
            return self
        return type(self)(self._folder, record, self._asked_for)

    def recommend(
        self,
        pages: Sequence[str] = (),
        dwell: Sequence[float | None] | None = None,
        visitor: str | None = None,
        n: int | None = None,
        exclude: Sequence[str] = (),
        referrer: str | None = None,
    ) -> list[Item]:
        """The next click after these pages, or with none the visitor's next visit.

        `dwell` gives the seconds spent on each page, where known. `exclude` takes pages and page patterns.
        `n` is `recommend.top` by default.
        """
        if n is not None and n < 0:
            raise UserError(f"n is how many pages to give, and cannot be {n}.")
        request = self._request if n is None else replace(self._request, n=n)
        if not request.n:
            return []
        if len(exclude):
            request = replace(
                request, eligible=self._without((exclude,) if isinstance(exclude, str) else tuple(exclude))
            )
        found = rank(self.model, self.site, self._contexts(pages, dwell, visitor, referrer), request)
        reasons = self._explain(found.reasons, found.subjects).to_pylist()
        return list(map(Item, (self._names[page] for page in found.pages.tolist()), found.scores.tolist(), reasons))

    def cluster(self, visitor: str) -> int | None:
        """The visitor's cluster, or None if the run has not seen them."""
        stored = self._stored(str(visitor))
        return None if stored is self._new_visitor else int(stored.membership[0].argmax())

    def page_name(self, url: str) -> str:
        """What ingest would call this URL."""
        return url if url in self._numbers else normalise_page(str(url), self._page_settings, self.run.main_host)

    def _contexts(
        self,
        pages: Sequence[str],
        dwell: Sequence[float | None] | None = None,
        visitor: str | None = None,
        referrer: str | None = None,
    ) -> Contexts:
        if isinstance(pages, str):
            raise UserError(f"pages is a list of the pages viewed so far: write [{pages!r}].")
        if dwell is not None and len(dwell) != len(pages):
            raise UserError(f"dwell needs one value for each of the {len(pages)} pages, with None where it is unknown.")
        stored = self._new_visitor if visitor is None else self._stored(str(visitor))
        if not len(pages):
            return stored

        names: list[str] = []
        stays: list[float] = []
        for url, seconds in zip(pages, [None] * len(pages) if dwell is None else dwell, strict=True):
            name, stay = self.page_name(url), seconds if seconds is not None and 0 <= seconds < np.inf else NO_DWELL
            if self._merge_reloads and names[-1:] == [name]:
                stays[-1] = NO_DWELL if NO_DWELL in (stays[-1], stay) else stays[-1] + stay
            else:
                names.append(name)
                stays.append(stay)
        numbers = np.array([self._numbers.get(name, UNKNOWN) for name in names[-PAST_VIEWS:]], np.int32)
        referrers = np.full(len(numbers), UNKNOWN, np.int32)
        if referrer:
            referrers[-1] = self._numbers.get(self.page_name(referrer), UNKNOWN)
        current = Histories(
            numbers,
            np.full(len(numbers), self.site.now),
            np.array([*stays[-PAST_VIEWS:-1], NO_DWELL], np.float32),
            referrers,
            np.array([0, len(numbers)]),
            np.array([0, 1]),
        )
        return Contexts(current, stored.past, stored.membership, stored.stationary, pa.array(names[-1:], pa.string()))

    @cached_property
    def _index(self) -> VisitorIndex:
        return VisitorIndex(self._folder, self.run.run_id)

    def _fetch(self, visitor: str) -> Contexts:
        try:
            row = self._index.find(visitor)
        except FileNotFoundError:
            # Erasure or retention has rewritten the table since it was listed.
            self.__dict__.pop("_index", None)
            row = self._index.find(visitor)
        return self._new_visitor if row is None else next_visit_contexts(row)

    def _eligible_without(self, exclude: tuple[str, ...]) -> np.ndarray:
        eligible = self._eligible.copy()
        numbers = {text: self._numbers.get(self.page_name(text)) for text in exclude}
        eligible[[number for number in numbers.values() if number is not None]] = False
        patterns = [text for text, number in numbers.items() if number is None]
        return eligible & ~matches(self.site.vocabulary.names, patterns) if patterns else eligible
