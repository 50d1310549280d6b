"""Every table's columns. docs/tables.md says what they mean."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

FORMAT_VERSION = 1
# Parquet's dictionaries are a third of the cost of a write, and these columns seldom repeat a value.
RARELY_REPEATED = (
    *("visitor", "neighbour", "time", "position", "start", "end", "score", "divergence", "state", "data"),
    *(f"{name}.list.element" for name in ("stationary", "membership")),
)


class Table(NamedTuple):
    columns: str
    partition: str | None = None
    group_rows: int | None = None
    """Small row groups let a reader fetch one visitor, or one model, without the rest."""

    @property
    def types(self) -> dict[str, str]:
        return dict(re.findall(r"(\w+) (\w+(?:<.*?>+)?)", self.columns))

    @property
    def arrow(self) -> pa.Schema:
        return pa.schema({name: _arrow_type(kind) for name, kind in self.types.items()})

    def conform(self, rows: pa.Table, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows in this table's columns, or in some of them."""
        schema = self.arrow
        return pa.table({name: rows[name].cast(schema.field(name).type) for name in columns or schema.names})


def _arrow_type(kind: str) -> pa.DataType:
    if kind.startswith("array<"):
        return pa.list_(_arrow_type(kind[len("array<") : -1]))
    if kind.startswith("map<"):
        return pa.map_(*map(_arrow_type, kind[len("map<") : -1].split(", ")))
    if kind == "timestamp":
        return pa.timestamp("us", "UTC")
    return pa.type_for_alias({"int": "int32", "long": "int64", "date": "date32"}.get(kind, kind))


_ITEM = "score double, reason string, run_id string"

TABLES = {
    "page_views": Table(
        "visitor string, time timestamp, page string, referrer string, file string, source long, position long, "
        "event long, open boolean, date date",
        "date",
    ),
    "rejected": Table("ingest_id string, file string, position long, reason string"),
    "gone": Table("page string, time timestamp"),
    "sessions": Table(
        "visitor string, start timestamp, end timestamp, pages array<string>, dwell array<double>, "
        "referrers array<string>, date date",
        "date",
    ),
    "sources": Table(
        "ingest_id string, file string, size long, modified string, format string, source long, end long, "
        "check long, open boolean, rules string, lines long, unreadable long, note string"
    ),
    "ingests": Table(
        "ingest_id string, finished timestamp, format_version int, data_version string, lines long, views long, "
        "filtered map<string, long>, unreadable long, excess_days long, excess_views long, main_host string, "
        "referrer_host string, key_check string, settings string"
    ),
    "visitors": Table(
        "run_id string, visitor string, cluster int, stationary array<float>, membership array<float>, state binary",
        "run_id",
        group_rows=4000,
    ),
    "neighbours": Table("run_id string, visitor string, neighbour string, divergence double", "run_id"),
    "clusters": Table(
        "run_id string, cluster int, label string, weight double, interests array<string>, starts array<double>, "
        "transitions array<array<double>>, dwell array<double>, stationary array<double>",
        "run_id",
    ),
    "models": Table("run_id string, model string, name string, part int, data binary", "run_id", group_rows=1),
    "runs": Table(
        "run_id string, date date, oldest date, newest date, finished timestamp, format_version int, "
        "model string, models array<string>, data_version string, main_host string, warm_from string, "
        "settings string, counts map<string, long>, timings map<string, double>, "
        "quality map<string, double>, traffic array<long>"
    ),
    "recommendations": Table(f"date date, visitor string, rank int, page string, {_ITEM}"),
    "next_pages": Table(f"date date, page string, rank int, next_page string, {_ITEM}"),
    "default_pages": Table(f"date date, rank int, page string, {_ITEM}"),
    "published": Table(
        "run_id string, date date, finished timestamp, model string, settings string, eligible binary, "
        "timings map<string, double>"
    ),
    "evaluations": Table(
        "evaluation_id string, finished timestamp, split timestamp, model string, task string, subset string, "
        "metric string, cutoff int, value double, low double, high double, questions long"
    ),
    "forgotten": Table("digest string"),
}
