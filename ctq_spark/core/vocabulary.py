"""The pages that a run knows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.core.histories import UNKNOWN


@dataclass(frozen=True)
class Vocabulary:
    """A page's number is its place here: most visitors first, then by name, then those that updates have added.

    It holds at least one page.
    """

    names: pa.StringArray
    visitors: np.ndarray
    """int64 [pages]: distinct visitors in the training window."""
    public: np.ndarray
    """bool [pages]: seen by enough visitors to be named in a list, label, reason or report."""
    categories: pa.StringArray
    """[pages]: from the user's category file; null where it gives none."""

    def __len__(self) -> int:
        return len(self.names)

    def numbers(self, names: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """int32: the number of each name, or UNKNOWN."""
        return np.asarray(pc.index_in(names, value_set=self.names).fill_null(UNKNOWN), np.int32)

    @cached_property
    def directories(self) -> np.ndarray:
        """int32 [pages]: a group for each directory. Groups are numbered below the number of pages."""
        return codes_of(parent_urls(self.names)).copy()

    @cached_property
    def sections(self) -> np.ndarray:
        """int32 [pages]: a group for each category, and for each directory of the pages that have none."""
        named = codes_of(self.categories)
        return np.unique(np.where(named >= 0, named, -1 - self.directories), return_inverse=True)[1].astype(np.int32)


def codes_of(labels: pa.Array) -> np.ndarray:
    """int32: a number for each distinct label, and -1 for null."""
    return np.asarray(labels.dictionary_encode().indices.fill_null(-1))


def parent_urls(urls: pa.Array) -> pa.Array:
    """`/a/b?c=1` is under `/a/b`, which is under `/a/`, then `/`, then the empty root."""
    return pc.replace_substring_regex(urls, r"(?s)(\?.*|[^/?]*/?)$", "")
