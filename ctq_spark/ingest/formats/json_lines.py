"""One JSON object a line: nginx, Caddy, GA4 and event streams."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import orjson

from ctq_spark.core.jit import kernel
from ctq_spark.ingest.account import BAD_JSON, CUT
from ctq_spark.ingest.columns import USUAL, choose_columns
from ctq_spark.ingest.formats.base import Head, TextFormat
from ctq_spark.ingest.lines import loaded
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.scan import BACKSLASH, COMMA, DASH, QUOTE, SPACE, byte, digest, find, origin, word
from ctq_spark.ingest.settings import InputSettings

PARAMETERS = "event_params"
"""GA4's list of {key, value}. Its entries are read as if they were the keys of an object."""

_PARENT, _KEY, _VALUE = -2, -3, -4
_ANY_CASE = 0x2020202020202020
_MAX_DEPTH = 64
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COLON = b"{}[]:"
_NULL = int.from_bytes(b"null", "little")
_HEX_ESCAPE = re.compile(rb"\\(?:\\|x(?=[0-9A-Fa-f]{2}))")
# Keys of these columns may first appear late in a file, as when a server is upgraded or a field is mostly left out.
_LATE_COLUMNS = ("visitor", "address", "forwarded", "user", "agent", "referrer", "purpose", "content_type")


@dataclass(frozen=True, kw_only=True)
class JsonLines(TextFormat):
    """Nested keys are named `parent.child`, and a list stands for its first value."""

    names: tuple[tuple[str, tuple[str, ...]], ...]
    seen: tuple[tuple[str, tuple[str, ...]], ...]
    """Those of `names` that the head of the file has."""

    @classmethod
    def recognise(cls, head: Head, settings: InputSettings) -> Self | None:
        objects = sample_objects(head)
        if not objects:
            return None
        keys = list(dict.fromkeys(key for entry in objects for key in _keys(entry, "")))
        if PARAMETERS in objects[0]:
            keys += [f"{PARAMETERS}.page_location", f"{PARAMETERS}.page_referrer", "user_pseudo_id"]
        columns = choose_columns(keys, settings)
        named = {"visitor"} if settings.visitor or not columns.exported else set()
        late = [name for column in _LATE_COLUMNS if column not in named for name in USUAL[column]]
        # A key such as "client_ip" must not turn an export into a log, nor "user" a log into an export.
        late = [name for name in late if not (columns.exported and name in USUAL["address"] + USUAL["forwarded"])]
        widened = choose_columns([*keys, *late], settings).names
        names = columns.names | {column: widened[column] for column in _LATE_COLUMNS if column in widened}
        name = "GA4 JSON" if PARAMETERS in objects[0] else "JSON lines"
        return cls(name=name, names=tuple(names.items()), seen=tuple(columns.names.items()), exported=columns.exported)

    def sources(self) -> dict[str, tuple[str, ...]]:
        return dict(self.seen)

    def parse(self, records: Records) -> Self:
        lines, columns = records.columns["line"], [column for column, _ in self.names]
        table, valid = records.table(columns), np.zeros(len(lines), bool)
        scratch = np.empty((3, _MAX_DEPTH + 1), np.int64)
        _split(lines.data, lines.starts, lines.ends, records.rows, _key_table(self.names), table, valid, scratch)
        records.reject((records.open & ~valid)[records.rows], CUT)
        records.reject(~valid[records.rows], BAD_JSON)
        records.unescape(columns)
        # A column that no line of the block has costs nothing further.
        for slot, column in enumerate(columns):
            if column in _LATE_COLUMNS[2:] and not table[2 * slot + 1].any():
                del records.columns[column]
        return self


def sample_objects(head: Head) -> list[dict[str, Any]]:
    """The first lines as objects, or none if the file is not mostly JSON lines."""
    objects = []
    for _, line in head.lines:
        if line.lstrip().startswith(b"{"):
            # nginx writes \xHH unless told escape=json.
            text = _HEX_ESCAPE.sub(b"", line).decode(errors="replace")
            try:
                objects.append(orjson.loads(text))
            except orjson.JSONDecodeError:
                continue
    return objects if len(objects) >= len(head.lines) / 4 else []


def _keys(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, child in value.items():
            if path.count(".") < 4:
                yield from _keys(child, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and path == PARAMETERS:
        yield from (f"{path}.{entry.get('key')}" for entry in value if isinstance(entry, dict))
    elif not (isinstance(value, list) and value and isinstance(value[0], dict | list)):
        yield path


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
    scratch: np.ndarray,
) -> None:
    """One pass over each line. `entry` is the row of `keys` for the value that comes next, or -1 if it is unwanted."""
    base, mask = origin(data), len(keys) - 1
    parents, closers, ranks = scratch[0], scratch[1], scratch[2]
    root = len(keys)
    for row in rows:
        at, end = base + starts[row], base + ends[row]
        depth, entry, pair_key, pair_start, pair_stop, good = 0, root, -1, 0, 0, False
        while at < end:
            first, start, stop, named, is_key = byte(at), at, at, -1, False
            at += 1
            if first == QUOTE:
                start = at
                stop = find(at, end, QUOTE, BACKSLASH, QUOTE)
                while stop + 1 < end and byte(stop) == BACKSLASH:
                    stop = find(stop + 2, end, QUOTE, BACKSLASH, QUOTE)
                at = stop + 1
                while at < end and byte(at) <= SPACE:
                    at += 1
                if at >= end or depth == 0:
                    break
                following = byte(at)
                is_key = following == _COLON
                if is_key or following == COMMA:
                    at += 1
                elif following != closers[depth]:
                    break
                if is_key or (0 <= entry < root and keys[entry, 1] == _KEY):
                    parent = parents[depth]
                    if parent >= 0:
                        path = digest(keys[parent, 0] if parent < root else 0, start, stop, np.int64(_ANY_CASE))
                        named = path & mask
                        while keys[named, 1] != -1 and keys[named, 0] != path:
                            named = (named + 1) & mask
                        named = named if keys[named, 1] != -1 else -1
                    if is_key:
                        entry = named
                    else:
                        pair_key = named
                    continue
            elif first == _OPEN_OBJECT or first == _OPEN_LIST:  # noqa: SIM109
                if depth == _MAX_DEPTH or (depth == 0 and first == _OPEN_LIST):
                    break
                depth += 1
                wanted = entry == root or first == _OPEN_LIST or (entry >= 0 and keys[entry, 3] == 1)
                parents[depth], closers[depth] = entry if wanted else -1, first + 2
                entry = entry if first == _OPEN_LIST else -1
                continue
            elif first == _CLOSE_OBJECT or first == _CLOSE_LIST:  # noqa: SIM109
                if depth == 0 or first != closers[depth]:
                    break
                depth -= 1
                if depth == 0:
                    good = at == end
                    break
                if closers[depth] != _CLOSE_LIST:
                    continue
                # An element of a list has ended, and with it perhaps a {key, value} pair.
                entry, named, start, stop = parents[depth], pair_key, pair_start, pair_stop
                pair_key, pair_start, pair_stop = -1, 0, 0
            elif first <= SPACE or first == COMMA:
                continue
            else:
                at = stop = find(at, end, COMMA, _CLOSE_OBJECT, _CLOSE_LIST)
                if depth == 0 or find(start, stop, QUOTE, _OPEN_OBJECT, _COLON) < stop:
                    break
                while byte(stop - 1) <= SPACE:
                    stop -= 1
                if word(start, stop - start) == _NULL:
                    continue
            if first != _CLOSE_OBJECT and first != _CLOSE_LIST:
                named = entry
            if named >= 0 and stop > start and word(start, stop - start) != DASH:
                slot = keys[named, 1]
                if slot == _VALUE:
                    pair_start, pair_stop = start, stop
                elif slot >= 0 and (table[2 * slot + 1, row] == 0 or keys[named, 2] < ranks[slot]):
                    table[2 * slot, row], table[2 * slot + 1, row] = start - base, stop - base
                    ranks[slot] = keys[named, 2]
        valid[row] = good
