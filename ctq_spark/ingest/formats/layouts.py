"""The splitter for lines that follow a layout of fields and literal text."""

from functools import lru_cache

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.ingest.lines import loaded
from ctq_spark.ingest.log_format import LIST, LITERAL, NEXT, PATH, QUOTED, TEXT, Layout
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.scan import COMMA, DASH, QUOTE, SLASH, SPACE, byte, find, origin, quoted_end, same

_OPEN, _CLOSE = b"[]"


def split_layouts(records: Records, layouts: tuple[Layout, ...]) -> np.ndarray:
    """Split each line by the first layout that fits. Returns how many optional fields it had, or -1 if none fit."""
    columns = list(dict.fromkeys(field.column for layout in layouts for field in layout.fields if field.column))
    lines, table, rows = records.columns["line"], records.table(columns), records.rows
    optional = np.full(len(lines), -1, np.int32)
    for layout in layouts:
        if len(rows):
            _split(lines.data, lines.starts, lines.ends, rows, *_program(layout, tuple(columns)), table, optional)
            rows = rows[optional[rows] < 0]
    records.unescape(columns)
    return optional[records.rows]


@lru_cache(64)
def _program(layout: Layout, columns: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    steps, literals = [], b""
    for field in layout.fields:
        closing = field.closing.encode()
        slot = columns.index(field.column) if field.column else -1
        steps.append((slot, field.kind, len(literals), len(closing), field.spaces))
        literals += closing
    return np.array(steps), loaded(literals)


@kernel
def _split(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    steps: np.ndarray,
    literals: np.ndarray,
    table: np.ndarray,
    optional: np.ndarray,
) -> None:
    base = origin(data)
    for row in rows:
        at, end, extras = base + starts[row], base + ends[row], 0
        for step in range(len(steps)):
            slot, kind, length = steps[step, 0], steps[step, 1], steps[step, 3]
            closing = origin(literals) + steps[step, 2]
            first = byte(closing) if length else SPACE
            start = stop = at
            if kind >= NEXT:
                while at < end and byte(at) == SPACE:
                    at += 1
                start = at
                stop = find(at, end, QUOTE, QUOTE if kind == QUOTED else SPACE, QUOTE)
                while stop < end and byte(stop) == SPACE and byte(stop - 1) == COMMA:
                    stop = find(stop + 1, end, QUOTE, SPACE, QUOTE)
                if stop < end and byte(stop) == QUOTE:
                    start = stop + 1
                    stop = quoted_end(start, end)
                    at = stop + 1
                    if stop == end or (at < end and byte(at) > SPACE and byte(at) != COMMA):
                        extras = -1
                        break
                elif kind == QUOTED or at == end:
                    break
                else:
                    at = stop
                extras += 1
            else:
                if kind == LITERAL:
                    stop = at
                elif kind == PATH:
                    stop = find(at, end, SLASH, SPACE, SLASH)
                elif first == QUOTE:
                    stop = quoted_end(at, end)
                elif kind == TEXT:
                    stop = find(at, end, first, first, first) if length else end
                    while stop < end and not same(stop, closing, length):
                        stop = find(stop + 1, end, first, first, first)
                    # A name before the time that holds a whole time is the start of a line that was cut off.
                    if length > 1 and byte(closing + 1) == _OPEN and find(at, stop, _CLOSE, _CLOSE, _CLOSE) < stop:
                        stop = end
                else:
                    spaces, stop = steps[step, 4], find(at, end, first, first, first)
                    while first == SPACE and stop < end and (spaces > 0 or (kind == LIST and byte(stop - 1) == COMMA)):
                        spaces, stop = spaces - 1, find(stop + 1, end, SPACE, SPACE, SPACE)
                at = stop + length
                if at > end or not same(stop, closing, length):
                    extras = -1
                    break
            # Of two sources for a column, the first that has a value gives it.
            if slot >= 0:
                held = table[2 * slot + 1, row] - table[2 * slot, row]
                if held == 0 or (held == 1 and byte(base + table[2 * slot, row]) == DASH):
                    table[2 * slot, row], table[2 * slot + 1, row] = start - base, stop - base
        optional[row] = extras
        if extras < 0:
            for bound in range(len(table)):
                table[bound, row] = 0
