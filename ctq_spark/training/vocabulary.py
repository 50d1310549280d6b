"""Choosing the pages that a run knows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.config import Config
from ctq_spark.core.vocabulary import Vocabulary
from ctq_spark.errors import UserError
from ctq_spark.stream import Stream
from ctq_spark.terminal import note
from ctq_spark.user_files import as_pages, read_columns

TOPS_COLLECTED = 2
"""The driver gets this many lists of pages, however many tasks count them."""
MOST_EXTENDED = 1.25
"""Of `train.max_pages`."""


def most_visited(pages: Stream, limit: int) -> pa.Table:
    """The rows (page, visitors) with the most visitors, and among equals the first by name."""

    def best(rows: pa.Table) -> pa.Table:
        return rows.take(pc.sort_indices(rows, [("visitors", "descending"), ("page", "ascending")])[:limit])

    return Stream.of_blocks(pages.map(best).blocks().repartition(TOPS_COLLECTED)).reduced(best)


def choose_vocabulary(pages: Stream, config: Config, main_host: str | None) -> Vocabulary:
    """The pages with the most visitors, from rows of (page, visitors)."""
    top = most_visited(pages, config.train.max_pages)
    if not len(top):
        raise UserError("There are no page views to train on. Check the date, or the split.")
    if len(top) == config.train.max_pages:
        note(f"The models know only the {len(top):,} pages with the most visitors (train.max_pages).")
    names, visitors = top["page"].combine_chunks().cast(pa.string()), np.array(top["visitors"])
    categories = _categories(names, config, main_host)
    if (file := config.train.categories) and categories.null_count == len(categories):
        raise UserError(f"No page in {file} (train.categories) was viewed. Write them as page_views does.")
    return Vocabulary(names, visitors, visitors >= config.recommend.min_visitors, categories)


def extend_vocabulary(pages: Stream, old: Vocabulary, config: Config, main_host: str | None) -> Vocabulary:
    """From rows of (page, further visitors). The old pages keep their numbers, and those that outrank them follow."""
    limit = config.train.max_pages
    if not len(top := most_visited(pages, limit)):
        return old
    names, gained = top["page"].combine_chunks().cast(pa.string()), np.array(top["visitors"])
    numbers, visitors = old.numbers(names), old.visitors.copy()
    visitors[numbers[numbers >= 0]] += gained[numbers >= 0]
    new = np.flatnonzero(numbers < 0)
    leaders = np.argsort(-np.append(visitors, gained[new]), kind="stable")[:limit]
    new = new[: min(np.sum(leaders >= len(old)), int(MOST_EXTENDED * limit) - len(old))]
    names, visitors = names.take(new), np.append(visitors, gained[new])
    return Vocabulary(
        pa.concat_arrays([old.names, names]),
        visitors,
        visitors >= config.recommend.min_visitors,
        pa.concat_arrays([old.categories, _categories(names, config, main_host)]),
    )


def _categories(names: pa.StringArray, config: Config, main_host: str | None) -> pa.StringArray:
    if not (file := config.train.categories):
        return pa.nulls(len(names), pa.string())
    urls, labels = read_columns(file, "train.categories", ["page", "category"])
    return pa.array(labels, pa.string()).take(pc.index_in(names, as_pages(urls, config.pages, main_host)))


def read_links(vocabulary: Vocabulary, config: Config, main_host: str | None) -> np.ndarray | None:
    """int32 [links, 2]: the user's links between known pages."""
    if not (file := config.predictors.pagerank.links):
        return None
    ends = read_columns(file, "predictors.pagerank.links", ["page", "next_page"])
    links = np.stack([vocabulary.numbers(as_pages(urls, config.pages, main_host)) for urls in ends], axis=1)
    return links[(links >= 0).all(axis=1)]
