"""The rules that make page views of raw columns, whatever their format."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.ingest.account import BAD_TIME, FUTURE, MISFIT, NO_PAGE, NOT_UTF8, OTHER_EVENT, OTHER_STATUS, most_viewed
from ctq_spark.ingest.agents import agent_texts, are_crawlers
from ctq_spark.ingest.columns import fold
from ctq_spark.ingest.formats.base import Format
from ctq_spark.ingest.formats.requests import split_requests
from ctq_spark.ingest.identity import identify
from ctq_spark.ingest.page_rules import drop_plain_assets, keep_pages
from ctq_spark.ingest.pages import namer
from ctq_spark.ingest.records import Aligned, Records
from ctq_spark.ingest.settings import InputSettings, PageSettings
from ctq_spark.ingest.spans import Spans
from ctq_spark.ingest.urls import as_text, nulls, split_urls

VIEW_SCHEMA = pa.schema(
    [
        ("visitor", pa.string()),
        ("time", pa.timestamp("us", "UTC")),
        ("host", pa.string()),
        ("page", pa.string()),
        ("referrer_host", pa.string()),
        ("referrer", pa.string()),
        ("position", pa.int64()),
        ("event", pa.int64()),
        ("exported", pa.bool_()),
        ("open", pa.bool_()),
        ("gone", pa.bool_()),
    ]
)

_VERBS = {b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE"}
_STATUS = re.compile(rb"(\d{3})(?:\.0| [A-Za-z ]+)?")
_VIEW, _OTHER, _MALFORMED, _MISSING, _MOVED = range(5)
_NEWS = {404: _MISSING, 410: _MISSING, 301: _MOVED, 308: _MOVED}


@dataclass(frozen=True)
class Rules:
    """Everything that decides what a line becomes."""

    input: InputSettings
    pages: PageSettings
    key: bytes
    """The secret that visitors' addresses are hashed with."""
    now: float
    """Seconds since 1970."""


def page_views(records: Records, source: Format, rules: Rules) -> pa.RecordBatch:
    """The views among the records, in VIEW_SCHEMA. Every other row is entered in their account."""
    records.forget_empty(keep=("visitor", "time", "date", "page", "request"))
    if "request" in records:
        split_requests(records)
    viewed = _keep_page_events(records, source, rules.input)
    records.drop(records["page"].missing(), NO_PAGE)
    drop_plain_assets(records, rules.pages, viewed)
    times = _times(records, source, rules)
    moved = _keep_answered(records, source, rules.input)
    agents = _keep_people(records, source, rules.input)
    hosts, pages = keep_pages(records, source, rules.pages, viewed, moved)
    _keep_newest_news(records, times, hosts, pages)

    found = identify(records, agents, source, rules.input, rules.key)
    ids = Aligned.of(records, as_text(found))
    records.drop(nulls(found), "no visitor")
    records.reject(ids.each(records, nulls(ids.values)), NOT_UTF8)

    gone = records.counted[records.rows]
    records.account.views += int((~gone).sum())
    _count_hosts(records, hosts, ~gone)
    columns = [
        ids.at(records),
        pa.array(times[records.rows], VIEW_SCHEMA.field("time").type),
        hosts.at(records),
        pages.at(records),
        *_referrers(records, source, rules.pages),
        records.positions[records.rows],
        _event_hashes(records),
        np.full(len(records), source.exported),
        records.open[records.rows],
        gone,
    ]
    return pa.record_batch(columns, schema=VIEW_SCHEMA)


def _times(records: Records, source: Format, rules: Rules) -> np.ndarray:
    """Microseconds for the whole block. Rows with no usable time leave."""
    times = np.zeros(len(records.positions), np.int64)
    if (instants := records.instants) is not None:
        records.drop(nulls(instants)[records.rows], "no time")
        micros = instants.cast(pa.int64()).fill_null(0).to_numpy()[records.rows]
        understood = micros >= 0
        micros = micros if instants.type.tz else source.clock.from_local(micros.clip(0, 2**57))
    else:
        records.drop(records["time"].missing(), "no time")
        micros, understood = source.clock.read(source.times(records))
    times[records.rows] = micros
    records.reject(~understood, BAD_TIME)
    records.reject(times[records.rows] > (rules.now + 3600 * rules.input.max_future_hours) * 1e6, FUTURE)
    return times


def _keep_page_events(records: Records, source: Format, settings: InputSettings) -> np.ndarray:
    """Drop events of other types. Returns which rows of the block say that they are page views."""
    wanted = set(map(fold, settings.page_events))
    typed, viewed = np.zeros(len(records), bool), np.zeros(len(records.positions), bool)
    for column in source.event_columns:
        if column in records:
            typed |= ~records[column].missing()
            viewed[records.rows] |= records[column].judge(lambda name: fold(name.decode(errors="replace")) in wanted)
    records.drop(typed & ~viewed[records.rows], OTHER_EVENT)
    return viewed


def _keep_answered(records: Records, source: Format, settings: InputSettings) -> np.ndarray:
    """Keep the requests that got a page, or news that it is gone. Returns which rows of the block are redirects."""
    methods = {method.upper().encode() for method in settings.methods}

    def is_other(method: bytes) -> bool:
        # In an export, "method" and "status" may be about something else, such as a payment.
        known = method.upper() in _VERBS or not source.exported
        return known and method not in (b"", b"-") and method.upper() not in methods

    def outcome(status: bytes) -> int:
        if code := _STATUS.fullmatch(status):
            return _VIEW if int(code[1]) in settings.statuses else _NEWS.get(int(code[1]), _OTHER)
        # A W3C file may stop logging the status. In a JSON log, a line with none is a remark about a request.
        if source.exported or (source.strict and not status):
            return _VIEW
        return _OTHER if status.isdigit() or status in (b"", b"-") else _MALFORMED

    outcomes = np.full(len(records.positions), _VIEW, np.int8)
    if "status" in records:
        outcomes[records.rows] = records["status"].judge(outcome, np.int8)
        records.reject(outcomes[records.rows] == _MALFORMED, MISFIT)
    if "method" in records:
        records.drop(records["method"].judge(is_other), "other method (POST, HEAD...)")
    records.drop(outcomes[records.rows] == _OTHER, OTHER_STATUS)
    if len(news := records.rows[outcomes[records.rows] >= _MISSING]):
        records.counted[news] = True
        records.count(news, OTHER_STATUS)
    return outcomes == _MOVED


def _keep_people(records: Records, source: Format, settings: InputSettings) -> Aligned | None:
    """Drop prefetches and crawlers, and return the user agents."""
    if "purpose" in records and settings.drop_prefetches:
        records.drop(records["purpose"].judge(re.compile(rb"(?i)prefetch|prerender|preview").match), "prefetch")
    if "agent" not in records:
        return None
    codes, distinct = records["agent"].distinct()
    agents = Aligned.of(records, agent_texts(distinct, source.agent_escape), codes)
    if settings.drop_crawlers:
        records.drop(are_crawlers(agents.values, settings)[codes], "crawler or health check")
    return agents


def _keep_newest_news(records: Records, times: np.ndarray, hosts: Aligned, pages: Aligned) -> None:
    rows = records.rows[records.counted[records.rows]]
    if len(rows) > 1:
        rows = rows[np.argsort(times[rows], kind="stable")[::-1]]
        names = (hosts.values.take(hosts.codes[rows]).fill_null(""), pages.values.take(pages.codes[rows]))
        codes, _ = Spans.of(pc.binary_join_element_wise(*names, " ")).distinct()
        older = records.counted.copy()
        older[rows[np.unique(codes, return_index=True)[1]]] = False
        records.drop(older[records.rows], OTHER_STATUS)


def _count_hosts(records: Records, hosts: Aligned, viewed: np.ndarray) -> None:
    if hosts.values.null_count < len(hosts.values):
        sites = hosts.values.dictionary_encode()
        numbers = sites.indices.fill_null(len(sites.dictionary)).to_numpy()[hosts.codes[records.rows[viewed]]]
        counts = Counter(dict(zip(sites.dictionary.to_pylist(), np.bincount(numbers).tolist(), strict=False)))
        records.account.hosts = most_viewed(records.account.hosts + counts)


def _referrers(records: Records, source: Format, settings: PageSettings) -> tuple[pa.Array, pa.Array]:
    if "referrer" not in records:
        return pa.nulls(len(records), pa.string()), pa.nulls(len(records), pa.string())
    codes, distinct = records["referrer"].distinct()
    hosts, pages, is_url, _ = split_urls(source.urls(distinct), namer(settings), False)
    return hosts.take(codes), pc.if_else(is_url, pages, None).take(codes)


def _event_hashes(records: Records) -> pa.Array:
    if "event_id" not in records:
        return pa.nulls(len(records), pa.int64())
    return pa.array(records["event_id"].hashes(), mask=records["event_id"].missing())
