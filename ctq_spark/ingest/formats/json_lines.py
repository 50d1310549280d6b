"""One JSON object a line: nginx, Caddy, GA4 and event streams."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import orjson

from ctq_spark.ingest.account import BAD_JSON, CUT
from ctq_spark.ingest.columns import PARAMETERS, USUAL, choose_columns
from ctq_spark.ingest.formats.base import Head, TextFormat
from ctq_spark.ingest.formats.json_objects import split_objects
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.settings import InputSettings

_HEX_ESCAPE = re.compile(rb"\\(?:\\|x(?=[0-9A-Fa-f]{2}))")
# Keys of these columns may first appear late in a file, as when a server is upgraded or a field is mostly left out.
_LATE_COLUMNS = ("visitor", "address", "forwarded", "user", "agent", "referrer", "purpose", "content_type", "event")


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
        names = dict(columns.names)
        for column in filter(widened.__contains__, _LATE_COLUMNS):
            names[column] = tuple(dict.fromkeys(widened[column] + names.get(column, ())))
        name = "GA4 JSON" if PARAMETERS in objects[0] else "JSON lines"
        return cls(name=name, names=tuple(names.items()), seen=tuple(columns.names.items()), exported=columns.exported)

    def sources(self) -> dict[str, tuple[str, ...]]:
        return dict(self.seen)

    def parse(self, records: Records) -> Self:
        valid = split_objects(records, self.names)
        records.reject((records.open & ~valid)[records.rows], CUT)
        records.reject(~valid[records.rows], BAD_JSON)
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
