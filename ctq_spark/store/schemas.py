"""Every table's columns. docs/tables.md says what they mean."""

from typing import NamedTuple

FORMAT_VERSION = 1


class Table(NamedTuple):
    columns: str
    partition: str | None = None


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
        "referrer_host string, key_check string, horizon date, settings string"
    ),
    "visitors": Table(
        "run_id string, visitor string, cluster int, stationary array<float>, membership array<float>, state binary",
        "run_id",
    ),
    "neighbours": Table("run_id string, visitor string, neighbour string, divergence double", "run_id"),
    "clusters": Table(
        "run_id string, cluster int, label string, weight double, interests array<string>, starts array<double>, "
        "transitions array<array<double>>, dwell array<double>, stationary array<double>",
        "run_id",
    ),
    "models": Table("run_id string, model string, name string, part int, data binary", "run_id"),
    "runs": Table(
        "run_id string, date date, finished timestamp, format_version int, model string, models array<string>, "
        "data_version string, main_host string, warm_from string, settings string, counts map<string, long>, "
        "timings map<string, double>, quality map<string, double>, traffic array<long>"
    ),
    "recommendations": Table(f"date date, visitor string, rank int, page string, {_ITEM}"),
    "next_pages": Table(f"date date, page string, rank int, next_page string, {_ITEM}"),
    "default_pages": Table(f"date date, rank int, page string, {_ITEM}"),
    "published": Table(
        "run_id string, date date, finished timestamp, model string, settings string, eligible binary, "
        "timings map<string, double>"
    ),
    "forgotten": Table("digest string"),
    "scratch": Table("run_id string, block binary, kind long", "run_id"),
}
