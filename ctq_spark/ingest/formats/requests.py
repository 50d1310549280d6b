"""Splitting a request line, such as `GET /shoes HTTP/1.1`."""

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.scan import SLASH, SPACE, byte, origin, prefetch, word
from ctq_spark.ingest.spans import Spans

_PROTOCOL = int.from_bytes(b" HTTP/", "little")


def split_requests(records: Records) -> None:
    """Add the method and the page, where the records lack them. The target may hold spaces, or have no protocol."""
    requests = records.columns["request"]
    bounds = np.empty((3, len(requests)), np.int32)
    _split(requests.data, requests.starts, requests.ends, bounds)
    records.columns.setdefault("method", Spans(requests.data, requests.starts, bounds[0]))
    records.columns.setdefault("page", Spans(requests.data, bounds[1], bounds[2]))


@kernel
def _split(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, bounds: np.ndarray) -> None:
    base = origin(data)
    for row in range(len(starts)):
        at, end = base + starts[row], base + ends[row]
        prefetch(base + starts[row + 12 if row + 12 < len(starts) else row])
        while at < end and byte(at) != SPACE and byte(at) != SLASH:
            at += 1
        if at < end and byte(at) == SLASH:
            at = base + starts[row]
        bounds[0, row] = at - base
        last = end - 7
        while last >= at and last > end - 10:
            if word(last, 6) == _PROTOCOL:
                end = last
                break
            last -= 1
        while at < end and byte(at) == SPACE:
            at += 1
        while at < end and byte(end - 1) == SPACE:
            end -= 1
        bounds[1, row], bounds[2, row] = at - base, end - base
