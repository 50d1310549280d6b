"""Generated lines come back right in each format, and no bytes crash a read."""

import gzip
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ctq_spark.errors import UserError
from ctq_spark.ingest.pages import namer, normalise_page
from ctq_spark.ingest.settings import PageSettings
from ctq_spark.ingest.spans import Spans
from ctq_spark.ingest.urls import split_urls
from ctq_spark.ingest.visitors import visitor_id
from ctq_spark.synthetic import generate_requests
from tests.ingest.reading import BROWSER, KEY, read
from tests.ingest.render import RENDERINGS, Fields, write

TEXT_FORMATS = [name for name, rendering in RENDERINGS.items() if rendering.template]
PAGES = PageSettings()
quick = settings(
    derandomize=True, deadline=None, database=None, max_examples=12, suppress_health_check=list(HealthCheck)
)

segments = st.text("abcXYZ019-_~,é地😀", min_size=1, max_size=8).map("p{}".format)
requests = st.fixed_dictionaries(
    {
        "address": st.ip_addresses().filter(lambda ip: ip.version == 4 or int(ip) >> 48).map(str),
        "agent": st.sampled_from([BROWSER, f'{BROWSER} "quoted" back\\slash', "Mozilla/5.0 (Linux; Ünï; CUBOT X)"]),
        "time": st.datetimes(datetime(2001, 1, 1), datetime(2025, 1, 1)).map(
            lambda time: time.replace(microsecond=0, tzinfo=UTC, fold=0)
        ),
        "page": st.tuples(st.lists(segments, max_size=3), st.sampled_from(["", "?a=1", "?a=1&b=x,y"])).map(
            lambda parts: "/" + "/".join(parts[0]) + parts[1]
        ),
        "visitor": st.sampled_from(["007", "7", "1e5", "12345678901234567890.5", "ü"]),
        "referrer": st.sampled_from([None, "https://www.Find.example/s?q=tea&utm_id=1"]),
    }
)


@pytest.mark.parametrize("name", RENDERINGS)
@quick
@given(rows=st.lists(requests, min_size=1, max_size=6))
def test_generated_lines_come_back_right(name, rows, tmp_path):
    rendering = RENDERINGS[name]
    table = pa.Table.from_pylist(
        [row | {"url": row["page"], "method": "GET", "status": 200, "size": 9} for row in rows]
    )
    write(name, Fields(table), tmp_path / "log")
    result = read(tmp_path / "log", **rendering.settings)

    assert result.pages == [row["page"] for row in rows]
    assert result.column("time") == [row["time"] for row in rows]
    assert result.column("visitor") == [
        row["visitor"]
        if rendering.exported
        else visitor_id(KEY, address=row["address"], agent=row["agent"] if rendering.has_agent else None)
        for row in rows
    ]
    assert set(result.column("exported")) == {rendering.exported}
    if rendering.has_referrer:
        assert result.column("referrer") == [row["referrer"] and "/s?q=tea" for row in rows]
        assert result.column("referrer_host") == [row["referrer"] and "find.example" for row in rows]


@pytest.fixture(scope="module")
def traffic():
    return generate_requests(3000, seed=3)


@pytest.mark.parametrize("name", [name for name, rendering in RENDERINGS.items() if rendering.has_agent])
def test_realistic_traffic_gives_its_true_views_however_it_is_split(name, traffic, tmp_path):
    write(name, Fields(traffic), tmp_path / "log")
    whole = read(tmp_path / "log", **RENDERINGS[name].settings)
    split = read(tmp_path / "log", piece_bytes=100_000, **RENDERINGS[name].settings)

    assert whole.pages == traffic["page"].drop_null().to_pylist()
    assert split.views == whole.views
    assert (split.account.filtered, split.account.mark) == (whole.account.filtered, whole.account.mark)
    assert split.pieces > 1 or "Parquet" in name


noise = st.one_of(
    st.binary(max_size=12), st.lists(st.sampled_from(list(b'"\\\0{}[],:; \t%/#xu\xff\r')), max_size=6).map(bytes)
)


@pytest.mark.parametrize("name", TEXT_FORMATS)
@quick
@given(edits=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 30), noise), min_size=10, max_size=30))
def test_a_damaged_line_costs_only_itself(name, edits, traffic, tmp_path):
    rendering, views = RENDERINGS[name], traffic.filter(traffic["page"].is_valid())[:1]
    line = Fields(views).lines(rendering.template).to_pybytes()
    text, good = rendering.header.encode() + line * 300, []
    for at, length, inserted in edits:
        at %= len(line) - 1
        text += (line[:at] + inserted + line[at + length :]).replace(b"\n", b"") + b"\n"
        good.append(len(text))
        text += line
    (tmp_path / "log").write_bytes(text)
    result = read(tmp_path / "log", max_unreadable_share=1, **rendering.settings)

    found = {view["position"]: view["page"] for view in result.views}
    assert [found.get(position) for position in good] == views["page"].to_pylist() * len(good)


@settings(quick, max_examples=150)
@given(
    start=st.sampled_from([b"", b"{", b"#Fields: ", b"visitor,time,page\n", b"PAR1", b"\x1f\x8b", b"\xff\xfe", b"BZh"]),
    lines=st.lists(noise, max_size=8),
    packed=st.booleans(),
)
def test_any_file_is_read_or_refused_with_its_name(start, lines, packed, tmp_path):
    text = start + b"\n".join(lines)
    (tmp_path / "odd").write_bytes(gzip.compress(text) if packed else text)
    try:
        assert read(tmp_path / "odd").views == []
    except UserError as error:
        assert str(tmp_path / "odd") in str(error)


url_parts = st.sampled_from(
    [*"/?&=#;%@\\ aZ.é(", "%2F", "%c3%a9", "%41", "utm_x", "token", "http://", "www.b.example", ":80", ";jsessionid=1"]
)


@settings(quick, max_examples=200)
@given(urls=st.lists(st.lists(url_parts, max_size=7).map("".join).map(str.strip), min_size=1, max_size=20))
def test_a_column_of_urls_is_named_as_one_url_is(urls):
    queries = ["a=1&b=2", "b=1&a=2", "code=1&state=2", "t=eyJhbGciOiJIUzI1NiJ9.e30", "a=1&" * 6 + "token=2"]
    urls += [f"/{start}{url}" for url in urls for start in ("", "?a=", "?b=1&")] + [f"/?{query}" for query in queries]
    hosts, pages, _, _ = split_urls(Spans.of(pa.array(urls)), namer(PAGES), False)
    named = [
        f"//{host}{page}" if host else page for host, page in zip(hosts.to_pylist(), pages.to_pylist(), strict=True)
    ]
    assert named == [normalise_page(url, PAGES, "main.example") for url in urls]
