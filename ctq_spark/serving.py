"""Final lists as rows: what the nightly tables hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ctq_spark.core.histories import Histories
from ctq_spark.core.ragged import owners, places
from ctq_spark.predictors.base import Contexts, Predictor, Request, Site
from ctq_spark.predictors.ranking import rank
from ctq_spark.predictors.reasons import Explainer
from ctq_spark.store.visitors import next_visit_contexts

ITEMS_AT_ONCE = 100_000


def new_visitors(site: Site, current: Histories, names: pa.StringArray | None = None) -> Contexts:
    """The contexts of visitors who have no past."""
    past = Histories.empty(current.n_visitors)
    return Contexts(current, past, *site.segments.profiles(past), names)


@dataclass(frozen=True)
class Lister:
    model: Predictor
    site: Site
    request: Request

    def for_visitors(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Each visitor's next visit, from their rows of `visitors`."""
        say = Explainer(self.site)
        for table in tables:
            for rows in table.to_batches(self._step):
                yield self._rows(next_visit_contexts(rows), rows["visitor"], "visitor", "page", say)

    def for_pages(self, pages: np.ndarray) -> Iterator[pa.Table]:
        """The next click of a new visitor who has landed on each page."""
        say = Explainer(self.site)
        for start in range(0, len(pages), self._step):
            some = pages[start : start + self._step]
            current, names = Histories.landings(some, self.site.now), self.site.vocabulary.names.take(some)
            yield self._rows(new_visitors(self.site, current, names), names, "page", "next_page", say)

    def for_anyone(self) -> pa.Table:
        """The first visit of a new visitor."""
        contexts = new_visitors(self.site, Histories.empty(1))
        return self._rows(contexts, pa.array([""]), "visitor", "page", Explainer(self.site)).drop_columns("visitor")

    @property
    def _step(self) -> int:
        return max(1, ITEMS_AT_ONCE // self.request.n)

    def _rows(self, contexts: Contexts, names: pa.Array, owner: str, item: str, say: Explainer) -> pa.Table:
        lists = rank(self.model, self.site, contexts, self.request)
        reasons = pa.array(lists.subjects.astype(np.int64) << 8 | lists.reasons).dictionary_encode()
        distinct = reasons.dictionary.to_numpy()
        return pa.table(
            {
                owner: names.take(owners(lists.offsets)),
                "rank": (places(lists.offsets) + 1).astype(np.int32),
                item: self.site.vocabulary.names.take(lists.pages),
                "score": lists.scores,
                "reason": say(distinct & 0xFF, distinct >> 8).take(reasons.indices),
            }
        )
