"""The rules that make page views of raw columns, whatever their format."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.ingest.account import BAD_TIME, FUTURE, MISFIT, NOT_UTF8, OTHER_EVENT, most_viewed
from ctq_spark.ingest.agents import agent_texts, are_crawlers
from ctq_spark.ingest.columns import fold
from ctq_spark.ingest.formats.base import Format
from ctq_spark.ingest.formats.requests import split_requests
from ctq_spark.ingest.identity import identify
from ctq_spark.ingest.pages import namer
from ctq_spark.ingest.patterns import matches, names_a_site, search
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.settings import InputSettings, PageSettings
from ctq_spark.ingest.spans import Spans
from ctq_spark.ingest.urls import as_text, site_names, split_urls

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

NO_PAGE = "no page"
OTHER_METHOD = "method other than GET"
OTHER_STATUS = "redirect, error or partial response"
ASSET = "static asset"
FEED = "feed or API call"
EXCLUDED = "excluded page"

_VERBS = {b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS", b"CONNECT", b"TRACE"}
_VIEW, _OTHER, _MALFORMED, _MISSING, _MOVED = range(5)
_UNTYPED, _DOCUMENT, _DATA, _STATIC = range(4)
_MEDIA_TYPES = (
    (re.compile(rb"text/(?:html|plain)|application/xhtml"), _DOCUMENT),
    (re.compile(rb"(?:image|font|audio|video)/|text/css|.*/.*(?:script|font|wasm|octet-stream|pdf|zip)"), _STATIC),
    (re.compile(rb"(?:text|application)/"), _DATA),
)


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
    if "request" in records:
        split_requests(records)
    records.drop(records["page"].missing() & _is_page_event(records, source, rules, True), NO_PAGE)
    times = _times(records, source, rules)
    records.drop(~_is_page_event(records, source, rules, True), OTHER_EVENT)
    moved = _keep_answered(records, source, rules.input)
    agents = _keep_people(records, source, rules.input)
    named = _keep_pages(records, source, rules, moved)

    if agents is not None:
        agents = pa.DictionaryArray.from_arrays(agents.codes[records.rows], agents.values)
    ids = _Column.spread(records, identify(records, agents, source, rules.input, rules.key))
    records.drop(ids.values.is_null().to_numpy(zero_copy_only=False), "no visitor")
    ids = _Column(ids.codes, as_text(ids.values))
    records.reject(ids.at(records).is_null().to_numpy(zero_copy_only=False), NOT_UTF8)
    hosts, pages = named
    _keep_newest_news(records, times, hosts, pages)

    gone = records.counted[records.rows]
    records.account.views += int((~gone).sum())
    _count_hosts(records, hosts, ~gone)
    columns = [
        ids.at(records),
        pa.array(times[records.rows], VIEW_SCHEMA.field("time").type),
        hosts.at(records),
        pages.at(records),
        *_referrers(records, rules.pages),
        records.positions[records.rows],
        _event_hashes(records),
        np.full(len(records), source.exported),
        records.open[records.rows],
        gone,
    ]
    return pa.record_batch(columns, schema=VIEW_SCHEMA)


@dataclass(frozen=True)
class _Column:
    """Values that stay aligned with the records while rows leave. `codes` covers the whole block."""

    codes: np.ndarray
    values: pa.Array

    @classmethod
    def spread(cls, records: Records, values: pa.Array, codes: np.ndarray | None = None) -> "_Column":
        whole = np.zeros(len(records.positions), np.int32)
        whole[records.rows] = np.arange(len(records)) if codes is None else codes
        return cls(whole, values)

    def at(self, records: Records) -> pa.Array:
        return self.values.take(self.codes[records.rows])


def _times(records: Records, source: Format, rules: Rules) -> np.ndarray:
    """Microseconds for the whole block. Rows with no usable time leave."""
    times = np.zeros(len(records.positions), np.int64)
    if (instants := records.instants) is not None:
        records.drop(instants.is_null().to_numpy(zero_copy_only=False)[records.rows], "no time")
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


def _is_page_event(records: Records, source: Format, rules: Rules, untyped: bool) -> np.ndarray:
    """Whether each row's event type is a page view, or `untyped` for a row that has none."""
    wanted = set(map(fold, rules.input.page_events))
    typed, viewed = np.zeros(len(records), bool), np.zeros(len(records), bool)
    for column in source.event_columns:
        if column in records:
            typed |= ~records[column].missing()
            viewed |= records[column].judge(lambda name: fold(name.decode(errors="replace")) in wanted)
    return viewed | (~typed & untyped)


def _keep_answered(records: Records, source: Format, settings: InputSettings) -> np.ndarray:
    """Keep the requests that got a page, or news that it is gone. Returns which rows of the block are redirects."""
    methods = {method.upper().encode() for method in settings.methods}

    def is_other(method: bytes) -> bool:
        # In an export, "method" and "status" may be about something else, such as a payment.
        known = method.upper() in _VERBS or not source.exported
        return known and method not in (b"", b"-") and method.upper() not in methods

    def outcome(status: bytes) -> int:
        code = int(status) if len(status) == 3 and status.isdigit() else None
        if code is None:
            return _VIEW if not (source.strict and status) else _OTHER if status in (b"-", b"0") else _MALFORMED
        return (
            _VIEW
            if code in settings.statuses
            else {404: _MISSING, 410: _MISSING, 301: _MOVED, 308: _MOVED}.get(code, _OTHER)
        )

    outcomes = np.full(len(records.positions), _VIEW, np.int8)
    if "status" in records:
        outcomes[records.rows] = records["status"].judge(outcome, np.int8)
        records.reject(outcomes[records.rows] == _MALFORMED, MISFIT)
    if "method" in records:
        records.drop(records["method"].judge(is_other), OTHER_METHOD)
    records.drop(outcomes[records.rows] == _OTHER, OTHER_STATUS)
    if len(news := records.rows[outcomes[records.rows] >= _MISSING]):
        records.counted[news] = True
        records.account.filtered[OTHER_STATUS] += len(news)
    return outcomes == _MOVED


def _keep_people(records: Records, source: Format, settings: InputSettings) -> _Column | None:
    """Drop prefetches and crawlers, and return the user agents."""
    if "purpose" in records and settings.drop_prefetches:
        records.drop(records["purpose"].judge(re.compile(rb"(?i)prefetch|prerender|preview").match), "prefetch")
    if "agent" not in records:
        return None
    codes, distinct = records["agent"].distinct()
    agents = _Column.spread(records, agent_texts(distinct, source.agent_escape), codes)
    if settings.drop_crawlers:
        records.drop(are_crawlers(agents.values, settings)[codes], "crawler or health check")
    return agents


def _keep_pages(records: Records, source: Format, rules: Rules, moved: np.ndarray) -> tuple[_Column, _Column]:
    """Drop whatever is no wanted page, and return the hosts and pages."""
    settings, urls = rules.pages, _urls(records)
    codes, distinct = urls.distinct()
    url_hosts, names, is_url, verbatim = split_urls(distinct, namer(settings), not source.exported)
    pages = _Column.spread(records, names, codes)
    hosts = _hosts(records, _Column(pages.codes, url_hosts), source, settings)

    def each(answers: np.ndarray) -> np.ndarray:
        return answers[pages.codes[records.rows]]

    # A redirect to the page's own normal form, or to https, says nothing about the page.
    if (redirects := moved[records.rows]).any():
        records.drop(redirects & (~each(verbatim) | _is_detour(records, urls, redirects, settings)), OTHER_STATUS)
    if source.strict:
        records.drop(~each(is_url), NO_PAGE)
    else:
        records.reject(
            each(as_text(distinct.to_arrow()).is_null().to_numpy(zero_copy_only=False) & (source.exported | ~is_url)),
            NOT_UTF8,
        )

    extensions = "|".join(re.escape(extension.lstrip(".")) for extension in settings.assets)
    static = matches(
        names, (*settings.service_files, *([rf"re:(?i)^[^?]*\.(?:{extensions})(?:\?|$)"] if extensions else []))
    )
    records.drop(each(static & is_url), ASSET)
    media = np.full(len(records.positions), _UNTYPED, np.int8)
    if "content_type" in records:
        media[records.rows] = records["content_type"].judge(_media, np.int8)
        media[records.counted] = _UNTYPED
        records.drop(media[records.rows] == _STATIC, ASSET)
    feeds = each(matches(names, settings.feeds) & is_url) & (media[records.rows] == _UNTYPED)
    if feeds.any():
        feeds &= ~_is_page_event(records, source, rules, False)
    records.drop(feeds | (media[records.rows] == _DATA), FEED)

    for patterns, wanted in ((settings.include, True), (settings.exclude, False)):
        if any(map(names_a_site, patterns)):
            main = pa.scalar(namer(settings).host(settings.main_host or ""), pa.string())
            full = pc.binary_join_element_wise("//", pc.coalesce(hosts.at(records), main), pages.at(records), "")
            records.drop(matches(pc.coalesce(full, pages.at(records)), patterns) != wanted, EXCLUDED)
        elif patterns:
            records.drop(each(matches(names, patterns)) != wanted, EXCLUDED)
    return hosts, pages


def _urls(records: Records) -> Spans:
    """Each row's URL, with the query if that has a column of its own."""
    urls = records["page"]
    if "query" not in records or records["query"].missing().all():
        return urls
    query, own = records["query"], urls.cut(b"?")[1]
    query = query.skip(1).where(query.begins(b"?"), query)
    lacking = query.missing() | (own.ends > own.starts)
    joined = urls.joined(b"?", query)
    return Spans(joined.data, joined.starts, np.where(lacking, joined.starts + urls.ends - urls.starts, joined.ends))


def _hosts(records: Records, of_urls: _Column, source: Format, settings: PageSettings) -> _Column:
    """A server knows which site it answered for. In an export, "host" may be the collector, so the URL comes first."""
    if "host" not in records:
        return of_urls
    logged, own = site_names(records["host"], namer(settings)), of_urls.at(records)
    return _Column.spread(records, pc.coalesce(own, logged) if source.exported else pc.coalesce(logged, own))


def _is_detour(records: Records, urls: Spans, redirects: np.ndarray, settings: PageSettings) -> np.ndarray:
    """Whether each redirect was asked of plain http, or of another name of the site."""
    aliases = "".join(f"|{re.escape(alias)}" for alias in settings.host_aliases)
    signs = {"scheme": "^http$", "port": "^80$", "host": rf":80$|^(?:www\.{aliases})"}
    detour = np.zeros(len(records), bool)
    detour[redirects] = search(urls[redirects].to_arrow(), rf"(?i)^http://|^https://(?:www\.{aliases})")
    for column in signs.keys() & records.columns.keys():
        detour[redirects] |= search(records[column][redirects].to_arrow(), "(?i)" + signs[column])
    return detour


def _media(content_type: bytes) -> int:
    return next((media for pattern, media in _MEDIA_TYPES if pattern.match(content_type.lower())), _UNTYPED)


def _keep_newest_news(records: Records, times: np.ndarray, hosts: _Column, pages: _Column) -> None:
    rows = records.rows[records.counted[records.rows]]
    if len(rows) > 1:
        rows = rows[np.argsort(times[rows], kind="stable")[::-1]]
        names = (hosts.values.take(hosts.codes[rows]).fill_null(""), pages.values.take(pages.codes[rows]))
        codes, _ = Spans.of(pc.binary_join_element_wise(*names, " ")).distinct()
        older = records.counted.copy()
        older[rows[np.unique(codes, return_index=True)[1]]] = False
        records.drop(older[records.rows], OTHER_STATUS)


def _count_hosts(records: Records, hosts: _Column, viewed: np.ndarray) -> None:
    if hosts.values.null_count < len(hosts.values):
        sites = hosts.values.dictionary_encode()
        numbers = sites.indices.fill_null(len(sites.dictionary)).to_numpy()[hosts.codes[records.rows[viewed]]]
        counts = Counter(dict(zip(sites.dictionary.to_pylist(), np.bincount(numbers).tolist(), strict=False)))
        records.account.hosts = most_viewed(records.account.hosts + counts)


def _referrers(records: Records, settings: PageSettings) -> tuple[pa.Array, pa.Array]:
    if "referrer" not in records:
        return pa.nulls(len(records), pa.string()), pa.nulls(len(records), pa.string())
    codes, distinct = records["referrer"].distinct()
    hosts, pages, is_url, _ = split_urls(distinct, namer(settings), False)
    return hosts.take(codes), pc.if_else(is_url, pages, None).take(codes)


def _event_hashes(records: Records) -> pa.Array:
    if "event_id" not in records:
        return pa.nulls(len(records), pa.int64())
    return pa.array(records["event_id"].hashes(), mask=records["event_id"].missing())
