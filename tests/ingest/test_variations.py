"""Lines as particular servers, apps and tools write them."""

import io
import json
import tarfile
from decimal import Decimal

import pyarrow as pa
import pytest

from ctq_spark.errors import UserError
from ctq_spark.ingest.pages import normalise_page
from ctq_spark.ingest.reader import read_rows
from ctq_spark.ingest.settings import PageSettings
from ctq_spark.ingest.visitors import visitor_id
from tests.ingest.reading import BROWSER, KEY, collect, combined, rules
from tests.ingest.test_server_logs import TEN, client, trailing

CLIENTS = ["198.51.100.7", "2001:db8::1", "203.0.113.9"]
TIME = "2024-03-01T10:00:00Z"
ANDROID = "Mozilla/5.0 (Linux; Android 15; {}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0.0.0 Safari/537.36{}"


def json_lines(*objects):
    return "".join(json.dumps(entry) + "\n" for entry in objects)


def started(start, **fields):
    return start + combined(**fields).removeprefix("192.0.2.1 - -")


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("{} - - -", ""),
        ("{} - - web1", ""),
        ("10.0.0.2 ({}, 10.0.0.1) - -", ""),
        ("shop.example:443 10.0.0.2 {} - -", ""),
        ("shop.example {}, 10.0.0.1 10.0.0.2 - -", ""),
        ("shop.example {} - - -", ""),
        ("10.0.0.2 - -", "xff={} rt=0.1"),
        ("{} - -", "192.0.2.80"),
        ("{} - -", '"192.0.2.80:443, 192.0.2.81:443"'),
    ],
)
def test_clients_stay_apart(start, end, read_text):
    people = [(address, f"{BROWSER}.{index}") for index, address in enumerate(CLIENTS)]
    lines = [trailing(started(start.format(address), agent=agent), end.format(address)) for address, agent in people]
    assert read_text("".join(lines)).column("visitor") == [client(*person) for person in people]


def test_one_client_through_many_public_proxies(read_text):
    text = "".join(trailing(combined(address=f"192.0.2.{index}"), '"198.51.100.7"') for index in range(9))
    assert set(read_text(text).column("visitor")) == {client("198.51.100.7")}


@pytest.mark.parametrize(("start", "end"), [("192.0.2.1 {} -", ""), ("192.0.2.1 - {}", ""), ("192.0.2.1 - -", '"{}"')])
def test_a_host_in_another_place(start, end, read_text):
    hosts = ["shop.example", "blog.example"]
    lines = [
        trailing(started(start.format(host), referrer="https://shop.example/"), end.format(host)) for host in hosts
    ]
    result = read_text("".join(lines))
    assert (result.column("host"), set(result.column("visitor"))) == (hosts, {client("192.0.2.1")})


def test_a_dotted_user_or_machine_is_no_host(read_text):
    result = read_text(trailing(combined(user="ann.lee", referrer="https://shop.example/"), "web1.shop.example"))
    assert (result.column("host"), result.column("visitor")) == ([None], [visitor_id(KEY, user="ann.lee")])


@pytest.mark.parametrize(
    ("log_format", "start", "status"),
    [
        ('%{c}a %a %t "%r" %>s', "10.0.0.2 192.0.2.1", 200),
        ('%{c}a %t "%r" %s', "192.0.2.1", 200),
        ('%h %t "%r" %s %>s', "192.0.2.1", "404 200"),
        (r'CustomLog logs/access "%h %t \"%r\" %>s" env=!quiet', "192.0.2.1", 200),
        ('pattern="common"', "192.0.2.1 - -", 200),
        ('$proxy_add_x_forwarded_for [$time_local] "$request" $status', "192.0.2.1, 10.0.0.2", 200),
    ],
)
def test_more_log_formats(log_format, start, status, read_text):
    result = read_text(started(start, status=status), log_format=log_format)
    assert (result.probe.format, result.column("visitor")) == ("custom log", [client("192.0.2.1", None)])


def test_an_unknown_log_is_not_taken_for_a_table(read_text):
    with pytest.raises(UserError, match=r"input\.log_format"):
        read_text(("Mar  1 10:00:00 web1 nginx: " + combined()) * 3)


def test_a_tar_archive_is_refused(read_text):
    archive, member = io.BytesIO(), tarfile.TarInfo("access.log")
    text = combined().encode() * 50
    member.size = len(text)
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(member, io.BytesIO(text))
    with pytest.raises(UserError, match="tar archive"):
        read_text(archive.getvalue())


@pytest.mark.parametrize("as_json", [False, True])
def test_cloudfront_escapes_urls_once_more(as_json, read_text):
    view = {
        "date": "2024-03-01", "time": "10:00:00", "x-edge-location": "FRA2", "c-ip": "192.0.2.1", "sc-status": "200",
        "cs-uri-stem": "/caf%25C3%25A9", "cs-uri-query": "q=a%2520b", "cs(User-Agent)": BROWSER.replace(" ", "%20"),
        "cs(Referer)": "https://shop.example/in?next=%252Freset%253Ftoken%253Dabc",
    }  # fmt: skip
    rows = [view, view | {"cs(User-Agent)": "Amazon%20CloudFront"}]
    w3c = f"#Fields: {' '.join(view)}\n" + "".join("\t".join(row.values()) + "\n" for row in rows)
    (seen,) = read_text(json_lines(*rows) if as_json else w3c).views
    assert (seen["visitor"], seen["page"], seen["referrer"]) == (client("192.0.2.1"), "/café?q=a%20b", "/in")


CADDY = {
    "client_ip": "10.0.0.2",
    "uri": "/a?id=1",
    "headers": {"User-Agent": [BROWSER], "X-Forwarded-For": ["192.0.2.1"]},
}
NGINX = {"time": TIME, "remote_addr": "192.0.2.1", "status": 200, "http_user_agent": BROWSER, "path": "/a"}
TOMCAT = {"host": "192.0.2.1", "time": "[01/Mar/2024:10:00:00 +0000]", "path": "/a", "statusCode": "200"}


@pytest.mark.parametrize(
    "objects",
    [
        [{"ts": TIME, "request": CADDY, "status": 200}, {"ts": TIME, "request": CADDY, "msg": "aborting"}],
        [NGINX | {"remote_addr": "10.0.0.2", "x-forward-for": "192.0.2.1", "request_query": "id=1"}],
        [NGINX | {"args": "id=1", "session_id": "lets-its-holder-in", "event": "request finished"}],
        [NGINX | {"args": "id=1", "event": event} for event in ("page_view", "click")],
        [TOMCAT | {"query": "?id=1", "requestHeaders": {"User-Agent": BROWSER}}],
    ],
)
def test_json_logs(objects, read_text):
    (seen,) = read_text(json_lines(*objects)).views
    assert (seen["visitor"], seen["time"], seen["page"]) == (client("192.0.2.1"), TEN, "/a?id=1")


@pytest.mark.parametrize(
    ("first", "last", "views"), [({}, {"event": "click"}, 900), ({"type": "track"}, {"type": "page"}, 1)]
)
def test_event_types_that_appear_late(first, last, views, read_text):
    event = {"user": "v", "time": TIME, "url": "/a"}
    assert len(read_text(json_lines(*[event | first] * 900, event | last)).views) == views


def test_what_data_frames_leave_in_a_table(read_text):
    rows = ["v,/a,200.0", "v,/b,404.0", "v,/c,500 Server Error", "<NA>,/d,", "v,NaN,", "v,(not set),"]
    text = "time,query,user,url,status\n" + "".join(f"2024-03-01 10:00:00 +0000 UTC,shoes,{row}\n" for row in rows)
    assert read_text(text).pages == ["/a"]
    ids = pa.array([Decimal(70)], pa.decimal128(38, 9))
    batch = pa.record_batch({"user": ids, "time": [TEN], "item": ids})
    (seen,) = collect([list(read_rows([batch], rules(), "events"))]).views
    assert (seen["visitor"], seen["page"]) == ("70", "70")


def test_ids_that_a_spreadsheet_has_rounded(read_text):
    with pytest.raises(UserError, match="rounded its visitor ids"):
        read_text(f"user,time,url\n1.23457E+18,{TIME},/a\n")


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("www.shop.example/a?token=t&id=1", "/a?id=1"),
        ("10.1000/182", "10.1000/182"),
        ("shoes/red.v2", "shoes/red.v2"),
        ("/back?code=0123456789abcdef0123", "/back"),
        ("/in?ticket=ST-1-0123456789abcdef-cas", "/in"),
        ("/course?code=CS101", "/course?code=CS101"),
        ("/a?user[token]=t&filter[colour]=red", "/a?filter[colour]=red"),
        ("/in?next=%252Freset%253Ftoken%253Dabc", "/in"),
        ("/cart;token=t;step=2", "/cart;step=2"),
        ("/a?id=1&amp;utm_source=mail", "/a?id=1"),
        ("/a?token_hash=t&verification_code=1", "/a"),
        ("/a?X-ARR-LOG-ID=1f&SERVER-STATUS=200&_=1709287200", "/a"),
        ("/api/guide.html", "/api/guide.html"),
    ],
)
def test_ingest_and_lookups_name_the_same_page(url, page, read_text):
    assert read_text(f"user,time,url\nv,{TIME},{url}\n").pages == [page]
    assert normalise_page(url, PageSettings(), "shop.example") == page


@pytest.mark.parametrize(
    ("phone", "app", "views"),
    [
        ("CPH2557 Build/AP3A.240617.008; wv", "", 1),
        ("HTC Butterfly s", "", 1),
        ("K", " MetaIAB Facebook", 1),
        ("K", " Viber/22.0", 1),
        ("K", " (Toolbar; http://toolbar.example)", 1),
        ("Nexus 5X Build/MMB29P", " (compatible; Googlebot/2.1)", 0),
        ("NewThingBot/1.0", "", 0),
    ],
)
def test_phones_and_apps_are_no_crawlers(phone, app, views, read_text):
    assert len(read_text(combined(agent=ANDROID.format(phone, app))).views) == views


def test_iis_hides_the_plus_before_a_crawlers_address(read_text):
    fields = "#Fields: date time cs-uri-stem c-ip cs(User-Agent)\n"
    result = read_text(fields + "2024-03-01 10:00:00 / 192.0.2.1 Thing/1+(++https://thing.example)\n")
    assert result.account.filtered["crawler or health check"] == 1


def test_a_relative_url_loses_its_secrets_and_an_item_id_stays():
    pages = ["reset.php?token=abc&lang=de", "why?", "a=b"]
    batch = pa.record_batch({"visitor": ["v"] * 3, "time": [TIME] * 3, "page": pages})
    [views, _] = read_rows([batch], rules(), "events")
    expected = ["/reset.php?lang=de", "why?", "a=b"]
    assert views["page"].to_pylist() == [normalise_page(page, PageSettings(), None) for page in pages] == expected
