"""Small inputs written out by hand."""

import numpy as np
import pyarrow as pa

from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.core.ragged import offsets_of
from ctq_spark.core.vocabulary import Vocabulary


def histories_of(visitors, dwell=None, start=1.7e9):
    """`visitors` is a list of visitors, each a list of sessions of page numbers. `dwell` is flat, one a view."""
    sessions = [session for visitor in visitors for session in visitor]
    pages = np.array([page for session in sessions for page in session], np.int32)
    offsets = offsets_of([len(session) for session in sessions])
    stays = np.full(len(pages), 10.0, np.float32) if dwell is None else np.array(dwell, np.float32)
    stays[offsets[1:] - 1] = NO_DWELL
    gaps = np.where(stays < 0, 3600.0, stays).astype(float)
    referrers = np.full(len(pages), UNKNOWN, np.int32)
    return Histories(
        pages, start + np.cumsum(gaps) - gaps, stays, referrers, offsets, offsets_of([len(v) for v in visitors])
    )


def vocabulary_of(names, public=None, categories=None):
    """`names` is a list of pages, or how many to make up."""
    names = [f"/p{number}" for number in range(names)] if isinstance(names, int) else names
    return Vocabulary(
        pa.array(names, pa.string()),
        np.full(len(names), 5, np.int64),
        np.ones(len(names), bool) if public is None else np.array(public, bool),
        pa.array(categories or [None] * len(names), pa.string()),
    )
