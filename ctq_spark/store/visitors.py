"""Rows of the `visitors` table: each visitor's profile and newest views, which is all that scoring needs."""

from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.core.ragged import offsets_of
from ctq_spark.predictors.base import PAST_VIEWS, Contexts
from ctq_spark.store.folder import Folder

STATE = np.dtype([("page", "<i4"), ("dwell", "<f4"), ("time", "<f8")])
CONTEXT_COLUMNS = ["visitor", "stationary", "membership", "state"]
CACHED_GROUPS, CACHED_IDS = 64, 256


def visitor_rows(names: pa.Array, histories: Histories, membership: np.ndarray, stationary: np.ndarray) -> pa.Table:
    past = histories.latest(PAST_VIEWS)
    views = np.empty(past.n_views, STATE)
    views["page"], views["dwell"], views["time"] = past.pages, past.dwell, past.times
    offsets = pa.py_buffer((past.view_offsets * STATE.itemsize).astype(np.int32))
    return pa.table(
        {
            "visitor": names,
            "cluster": membership.argmax(axis=1).astype(np.int32),
            "stationary": _lists(stationary),
            "membership": _lists(membership),
            "state": pa.Array.from_buffers(pa.binary(), len(names), [None, offsets, pa.py_buffer(views.tobytes())]),
        }
    )


def next_visit_contexts(rows: pa.RecordBatch) -> Contexts:
    """The contexts of these visitors before they have clicked."""
    states = rows["state"].cast(pa.large_binary())
    _, offset_buffer, data = states.buffers()
    ends = np.frombuffer(offset_buffer, np.int64)[states.offset : states.offset + len(states) + 1]
    views = np.frombuffer(data[ends[0] : ends[-1]], STATE)
    session_offsets = np.append(0, np.flatnonzero(views["dwell"] == NO_DWELL) + 1)
    past = Histories(
        views["page"].copy(),
        views["time"].copy(),
        views["dwell"].copy(),
        np.full(len(views), UNKNOWN, np.int32),
        session_offsets,
        np.searchsorted(session_offsets, (ends - ends[0]) // STATE.itemsize),
    )
    return Contexts(Histories.empty(len(rows)), past, _matrix(rows["membership"]), _matrix(rows["stationary"]))


def visitor_files(folder: Folder, run_id: str) -> set[str]:
    """They change only when a visitor is erased."""
    return {file.path for file in folder.dataset("visitors").get_fragments(ds.field("run_id") == run_id)}


class VisitorIndex:
    """Finds a visitor of one run by the first and last id of each row group, and keeps the groups read last."""

    def __init__(self, folder: Folder, run_id: str) -> None:
        self._groups = []
        for file in folder.dataset("visitors").get_fragments(ds.field("run_id") == run_id):
            metadata = file.metadata
            column = metadata.schema.names.index("visitor")
            for number in range(metadata.num_row_groups):
                ids = metadata.row_group(number).column(column).statistics
                known = ids is not None and ids.has_min_max
                self._groups.append((ids.min if known else "", ids.max if known else "\U0010ffff", file, number))
        self._firsts = pa.array([group[0] for group in self._groups], pa.string())
        self._lasts = pa.array([group[1] for group in self._groups], pa.string())
        self._read = lru_cache(CACHED_GROUPS)(partial(self._read_group, columns=[*CONTEXT_COLUMNS, "cluster"]))
        self._ids = lru_cache(CACHED_IDS)(partial(self._read_group, columns=["visitor"]))

    def find(self, visitor: str) -> pa.RecordBatch | None:
        wanted = pa.scalar(visitor, pa.string())
        spanning = pc.and_(pc.less_equal(self._firsts, wanted), pc.greater_equal(self._lasts, wanted))
        groups = pc.indices_nonzero(spanning).to_pylist()
        # Each update adds its own run of ids, so several groups can span one.
        read = self._ids if len(groups) > 1 else self._read
        for group in groups:
            if (row := pc.index(read(group)["visitor"], wanted).as_py()) >= 0:
                return self._read(group).slice(row, 1)
        return None

    def _read_group(self, group: int, columns: list[str]) -> pa.RecordBatch:
        _, _, file, number = self._groups[group]
        rows = file.subset(row_group_ids=[number]).to_table(columns=columns, use_threads=False)
        return rows.combine_chunks().to_batches()[0]


def _lists(matrix: np.ndarray) -> pa.ListArray:
    offsets = offsets_of(np.full(len(matrix), matrix.shape[1])).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())


def _matrix(lists: pa.ListArray) -> np.ndarray:
    return np.array(lists.flatten()).reshape(len(lists), -1)
