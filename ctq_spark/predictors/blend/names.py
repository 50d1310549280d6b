"""What a page's name says about it: its section, and its neighbours in alphabetical order."""

from bisect import bisect_left
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.core.vocabulary import Vocabulary


def sections_of(vocabulary: Vocabulary) -> np.ndarray:
    """int32 [pages]: the first page of each page's category, or else of its directory."""
    directories = pc.replace_substring_regex(vocabulary.names, r"[^/]*(\?.*)?$", "", max_replacements=1)
    codes = np.asarray(pc.coalesce(vocabulary.categories, directories).dictionary_encode().indices)
    return np.unique(codes, return_index=True)[1].astype(np.int32)[codes]


@dataclass(frozen=True)
class Names:
    """The vocabulary in alphabetical order, where pages that belong together tend to lie close."""

    order: np.ndarray
    """int32 [pages]"""
    places: np.ndarray
    """int32 [pages]: the inverse of `order`."""
    sections: np.ndarray
    """int32 [pages]"""

    @staticmethod
    def of(vocabulary: Vocabulary) -> "Names":
        order = np.asarray(pc.sort_indices(vocabulary.names)).astype(np.int32)
        return Names(order, np.argsort(order).astype(np.int32), sections_of(vocabulary))

    def nearest(self, names: pa.StringArray, name: str) -> int:
        """The known page whose name starts most like this one."""
        place = bisect_left(self.order, name, key=lambda page: names[page].as_py())
        beside = self.order[max(place - 1, 0) : place + 1]
        return int(max(beside, key=lambda page: len(commonprefix([name, names[page].as_py()]))))


def name_bytes(names: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and UTF-8 bytes of the names, as read-only views."""
    _, offsets, text = names.buffers()
    views = np.frombuffer(offsets, np.int32)[names.offset :], np.frombuffer(text, np.uint8)
    for view in views:
        view.flags.writeable = False
    return views
