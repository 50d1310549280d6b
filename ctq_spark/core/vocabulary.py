"""The pages that a run knows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.core.histories import UNKNOWN


@dataclass(frozen=True)
class Vocabulary:
    """A page's number is its place here: most visitors first, then by name. It holds at least one page."""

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
