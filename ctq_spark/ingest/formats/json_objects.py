"""The splitter for lines that each hold a JSON object. It also takes nginx's \\xHH, which is not JSON."""

from functools import lru_cache

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.ingest.columns import PARAMETERS
from ctq_spark.ingest.lines import loaded
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.scan import COMMA, DASH, QUOTE, SPACE, byte, digest, find, origin, quoted_end, same, wide, word

_PARENT, _KEY, _VALUE = -2, -3, -4
_ANY_CASE = 0x2020202020202020
_MAX_DEPTH = 64
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COLON = b"{}[]:"
_NULL = int.from_bytes(b"null", "little")
# A line's shape has a row for each value: its row of the key table or -1, whether it is quoted, where it is in the
# line that the shape was learned from, and where it is in the current line.
_ENTRY, _QUOTED, _WAS_START, _WAS_STOP, _START, _STOP = range(6)


def split_objects(records: Records, names: tuple[tuple[str, tuple[str, ...]], ...]) -> np.ndarray:
    """Add a column for each of `names`, from the first of its keys that has a value. Returns which rows are valid."""
    lines, columns = records.columns["line"], [column for column, _ in names]
    table, valid = records.table(columns), np.zeros(len(lines), bool)
    shape = np.empty((int((lines.ends - lines.starts)[records.rows].max(initial=0)) + 1, 6), np.int64)
    stack, ranks = np.empty((_MAX_DEPTH + 1, 2), np.int64), np.empty(len(columns), np.int64)
    _split(lines.data, lines.starts, lines.ends, records.rows, _key_table(names), table, valid, shape, stack, ranks)
    records.unescape(columns)
    return valid


@lru_cache(16)
def _key_table(names: tuple[tuple[str, tuple[str, ...]], ...]) -> np.ndarray:
    """An open-addressed table of (hash of a path, column or marker, rank, whether anything below it is wanted)."""
    wanted = [(name, slot, rank) for slot, (_, sources) in enumerate(names) for rank, name in enumerate(sources)]
    if any(name.startswith(f"{PARAMETERS}.") for name, _, _ in wanted):
        wanted += [(f"{PARAMETERS}.key", _KEY, 0)]
        wanted += [(f"{PARAMETERS}.value.{kind}_value", _VALUE, 0) for kind in ("string", "int")]
    entries: dict[int, list[int]] = {}
    for name, slot, rank in wanted:
        # A dot may mean nesting, or be part of the key.
        for parts in {tuple(name.split(".")), (name,)}:
            path = 0
            for depth, part in enumerate(parts, 1):
                text = loaded(part.encode())
                path = digest(path, text.ctypes.data, text.ctypes.data + len(part.encode()), _ANY_CASE)
                entry = entries.setdefault(path, [path, _PARENT, 0, 0])
                if depth < len(parts):
                    entry[3] = 1
                elif entry[1] == _PARENT:
                    entry[1:3] = slot, rank
    table = np.full((1 << (4 * len(entries)).bit_length(), 4), -1)
    for path, entry in entries.items():
        index = path % len(table)
        while table[index, 1] != -1:
            index = (index + 1) % len(table)
        table[index] = entry
    return table


@kernel
def _split(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
    table: np.ndarray,
    valid: np.ndarray,
    shape: np.ndarray,
    stack: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Most lines differ from the one before only in their values, and comparing the rest is quicker than parsing it."""
    base, count, model_start, model_end = origin(data), -1, 0, 0
    for row in rows:
        at, end, model = base + starts[row], base + ends[row], model_start
        alike = count >= 0
        for value in range(count):
            gap = shape[value, _WAS_START] - model
            if at + gap >= end or not same(at, model, gap):
                alike = False
                break
            start, model = at + gap, shape[value, _WAS_STOP]
            at = quoted_end(start, end) if shape[value, _QUOTED] else _bare_end(start, end)
            shape[value, _START], shape[value, _STOP] = start, at
        if not (alike and end - at == model_end - model and same(at, model, end - at)):
            model_start, model_end = base + starts[row], end
            count = _learn(model_start, end, keys, shape, stack)
        valid[row] = count >= 0
        for value in range(count):
            entry, start, stop = shape[value, _ENTRY], shape[value, _START], shape[value, _STOP]
            if entry >= 0 and keys[entry, 1] >= 0:
                slot, text = keys[entry, 1], word(start, stop - start)
                present = stop > start and text != DASH and (text != _NULL or shape[value, _QUOTED] == 1)
                if present and (table[2 * slot + 1, row] == 0 or keys[entry, 2] < ranks[slot]):
                    table[2 * slot, row], table[2 * slot + 1, row] = start - base, stop - base
                    ranks[slot] = keys[entry, 2]


@kernel
def _bare_end(start: int, end: int) -> int:
    """Where a number, true, false or null ends, or `end` if something else stands at `start`."""
    stop = find(start, end, COMMA, _CLOSE_OBJECT, _CLOSE_LIST)
    if byte(start) <= SPACE or stop == start or find(start, stop, QUOTE, _OPEN_OBJECT, _OPEN_LIST) < stop:
        return end
    while byte(stop - 1) <= SPACE:
        stop -= 1
    return stop


@kernel
def _learn(at: int, end: int, keys: np.ndarray, shape: np.ndarray, stack: np.ndarray) -> int:
    """Parse a line into its shape. Returns the number of values, or -1 if it is no object.

    `entry` is the row of `keys` for the value that comes next, or -1. `stack` holds the entry and the closing bracket
    of each object or list that is open.
    """
    root, mask = len(keys), len(keys) - 1
    count, depth, entry, pair_key, pair_values = 0, 0, root, -1, 0
    while at < end:
        first, start, stop = byte(at), at, at
        at += 1
        if first == _OPEN_OBJECT or (first == _OPEN_LIST and depth):
            if depth == _MAX_DEPTH:
                return -1
            depth += 1
            wanted = entry == root or first == _OPEN_LIST or (entry >= 0 and keys[entry, 3] == 1)
            stack[depth, 0], stack[depth, 1] = entry if wanted else -1, first + 2
            entry = entry if first == _OPEN_LIST else -1
        elif first <= SPACE or (first == COMMA and depth):
            continue
        elif depth == 0:
            return -1
        elif first == stack[depth, 1]:
            depth -= 1
            if depth == 0:
                return count if at == end else -1
            if stack[depth, 1] == _CLOSE_LIST:
                # An element of a list has ended, and with it perhaps a {key, value} pair.
                for value in range(pair_values, count):
                    if shape[value, _ENTRY] >= 0 and keys[shape[value, _ENTRY], 1] == _VALUE:
                        shape[value, _ENTRY] = pair_key
                entry, pair_key, pair_values = stack[depth, 0], -1, count
        else:
            if first == QUOTE:
                start, stop = at, quoted_end(at, end)
                at = stop + 1
            else:
                at = stop = _bare_end(start, end)
            while at < end and byte(at) <= SPACE:
                at += 1
            is_key = first == QUOTE and byte(at) == _COLON
            if at >= end or not (is_key or byte(at) == COMMA or byte(at) == stack[depth, 1]):
                return -1
            at += byte(at) != stack[depth, 1]
            if is_key or (entry >= 0 and keys[entry, 1] == _KEY):
                parent, named = stack[depth, 0], -1
                if parent >= 0:
                    path = digest(keys[parent, 0] if parent < root else 0, start, stop, wide(_ANY_CASE))
                    named = path & mask
                    while keys[named, 1] != -1 and keys[named, 0] != path:
                        named = (named + 1) & mask
                    named = named if keys[named, 1] != -1 else -1
                entry, pair_key = (named, pair_key) if is_key else (entry, named)
            else:
                shape[count, _ENTRY], shape[count, _QUOTED] = entry, first == QUOTE
                shape[count, _WAS_START] = shape[count, _START] = start
                shape[count, _WAS_STOP] = shape[count, _STOP] = stop
                count += 1
    return -1
