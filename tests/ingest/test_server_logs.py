import hmac
import json
from datetime import UTC, datetime

import crawleruseragents
import pyarrow as pa
import pytest

from ctq_spark.ingest.account import warnings
from ctq_spark.ingest.agents import are_crawlers
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.visitors import visitor_id
from tests.ingest.reading import BROWSER, KEY, combined

TEN = datetime(2024, 3, 1, 10, tzinfo=UTC)


def client(address, agent=BROWSER):
    return visitor_id(KEY, address=address, agent=agent)


def trailing(line, text):
    return f"{line[:-1]} {text}\n"


@pytest.mark.parametrize("key", ["secret", "k" * 100])
def test_visitor_id_follows_its_documented_recipe(key):
    def recipe(message):
        return hmac.new(key.encode(), message.encode(), "sha256").hexdigest()[:20]

    assert visitor_id(key, address="[2001:DB8:0::1]:443", agent="A") == recipe("client\n2001:db8::1\nA")
    assert visitor_id(key, address="::ffff:192.0.2.1") == recipe("client\n192.0.2.1\n")
    assert visitor_id(key, address="192.0.2.1", user="zoë") == recipe("user\nzoë")


@pytest.mark.parametrize(
    ("log_format", "line"),
    [
        (
            r'LogFormat "%{%Y-%m-%d %H:%M:%S}t %a %m %U%q %>s \"%{User-Agent}i\"" mine',
            '2024-03-01 10:00:00 2001:db8::1 GET /a?b=1 200 "A"',
        ),
        (
            '[%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] %h:%{remote}p "%r" %s %{User-Agent}i',
            '[01/Mar/2024 11:00:00.000 +0100] 2001:db8::1:5000 "GET /a?b=1 HTTP/1.1" 200 A',
        ),
        (
            "log_format t '$time_local $http_x_forwarded_for $remote_addr '\n '$scheme://$host$uri$is_args$args "
            '$status "$http_user_agent"\';',
            '01/Mar/2024:10:00:00 +0000 2001:db8::1, 10.0.0.1 10.0.0.2 https://shop.example/a?b=1 200 "A"',
        ),
        (
            r"$msec\t$remote_addr\t$request\t$http_user_agent\t$status",
            "1709287200.000\t2001:db8::1\tGET /a?b=1 HTTP/1.1\tA\t200",
        ),
        (
            'pattern="%h %l %u %t &quot;%r&quot; %s %b %D &quot;%{User-Agent}i&quot;"',
            '2001:db8::1 - - [01/Mar/2024:10:00:00 +0000] "GET /a?b=1 HTTP/1.1" 200 5 17 "A"',
        ),
    ],
)
def test_log_format_from_the_server_configuration(log_format, line, read_text):
    result = read_text(line + "\n", log_format=log_format)
    assert result.probe.format == "custom log"
    assert [(view["visitor"], view["time"], view["page"]) for view in result.views] == [
        (client("2001:db8::1", "A"), TEN, "/a?b=1")
    ]


def test_times_with_no_month_or_zone(read_text):
    settings = {"time_format": "dd:HH:mm:ss", "month": "2024-03", "timezone": "-04:00"}
    result = read_text('a.example [01:06:00:00] "GET / HTTP/1.0" 200 5\n', log_format='%h %t "%r" %>s %b', **settings)
    assert result.column("time") == [TEN]


@pytest.mark.parametrize(
    "line",
    [
        trailing(combined(address="10.0.0.2"), '0.004 "198.51.100.7, 10.0.0.1"'),
        trailing(combined(address="10.0.0.2"), "198.51.100.7, 10.0.0.1 17"),
        trailing(combined(address="10.0.0.2"), 'rt=0.1 xff="unknown, 198.51.100.7:5000"'),
        trailing(combined(address="198.51.100.7"), '"10.0.0.5:8080"'),
        combined(address="198.51.100.7, 10.0.0.1 10.0.0.2"),
        combined(address="10.0.0.2 198.51.100.7"),
        combined(address="198.51.100.7").replace(" - - ", " ident - "),
        combined(address="198.51.100.7").replace(" 512 ", " 512 1700 "),
        combined(address="198.51.100.7").replace(' "-"', ""),
    ],
)
def test_the_client_is_found_in_usual_variations(line, read_text):
    assert read_text(line).column("visitor") == [client("198.51.100.7")]


def test_a_layout_may_change_within_a_file(read_text):
    common = combined("/a").partition(' "-"')[0] + "\n"
    result = read_text(common * 3 + combined("/b") + "shop.example:443 " + combined("/c"))
    assert result.column("visitor") == [client("192.0.2.1", None)] * 3 + [client("192.0.2.1")] * 2
    assert result.column("host")[-2:] == [None, "shop.example"]


@pytest.mark.parametrize(
    ("trusted", "address"), [(None, "1.1.1.1"), (["10.0.0.0/8"], "198.51.100.7"), ([], "10.0.0.2")]
)
def test_trusted_proxies(trusted, address, read_text):
    line = trailing(combined(address="10.0.0.2"), '"1.1.1.1, 198.51.100.7, 10.0.0.1"')
    assert read_text(line, trusted_proxies=trusted).column("visitor") == [client(address)]


@pytest.mark.parametrize(
    ("cookie", "log_format"),
    [("xuid=1; uid=007; z=2", None), ("007", '%h %l %u %t "%r" %s %b "%{Referer}i" "%{User-Agent}i" "%{uid}C"')],
)
def test_a_cookie_is_the_visitor_where_it_is_logged(cookie, log_format, read_text):
    text = trailing(combined(), f'"{cookie}"') + trailing(combined(), '"-"')
    assert read_text(text, visitor="uid", log_format=log_format).column("visitor") == ["007", client("192.0.2.1")]


def test_warnings(read_text):
    one = read_text("".join(combined(agent=f"Mozilla/{index}") for index in range(60)))
    many = "".join(combined(address=f"192.0.2.{index}") for index in range(60))
    assert ["one address" in warning for warning in warnings(one.account)] == [True]
    assert "192.0.2" not in repr(one.account)
    assert warnings(read_text(many).account) == []
    assert "lack the cookie" in warnings(read_text(many, visitor="uid").account)[0]


def test_each_rule_has_its_line_in_the_account(read_text):
    def line(url="/", **fields):
        usual = {"remote_addr": "192.0.2.1", "time": 1709287200, "method": "GET", "status": 200, "request_uri": url}
        return json.dumps(usual | fields) + "\n"

    text = "".join(
        [
            line("/api/guide", content_type="text/html; charset=utf-8"),
            line("/data", content_type="application/json"),
            line("/api/cart"),
            line("/blog/feed/"),
            line("/thumb", content_type="image/png"),
            line("/a.css;jsessionid=1"),
            line(status=206),
            line(method="HEAD"),
            line(http_sec_purpose="prefetch;prerender"),
            line(http_user_agent="NewThingBot/1.0"),
            line("/admin/x"),
            line("/", host="staging.example"),
            line(remote_addr="-"),
        ]
    )
    result = read_text(text, pages={"exclude": ["/admin/*", "//staging.example/*"]})
    assert result.pages == ["/api/guide"]
    assert result.account.filtered == {
        "feed or API call": 3,
        "static asset": 2,
        "redirect, error or partial response": 1,
        "other method (POST, HEAD...)": 1,
        "prefetch": 1,
        "crawler or health check": 1,
        "excluded page": 2,
        "no visitor": 1,
    }
    everything = {"assets": [], "feeds": [], "include": ["/", "/a*"]}
    loose = read_text(text, pages=everything, statuses=[200, 206], methods=["get", "head"], drop_prefetches=False)
    assert loose.pages == ["/api/guide", "/api/cart", "/a.css", "/", "/", "/", "/admin/x", "/"]


def test_users_can_correct_the_crawler_list(read_text):
    text = combined("/app", agent="okhttp/4.9") + combined("/probe", agent="Acme Watch")
    assert read_text(text).pages == ["/probe"]
    assert read_text(text, human_agents=["OKHTTP"], crawler_agents=["acme watch"]).pages == ["/app"]


def test_gone_pages_are_reported_once_and_are_no_views(read_text):
    lines = [
        combined("/lost", status=404, second=9),
        combined("/lost", status=410, second=5),
        combined("/moved", status=301),
        combined("/lost.png", status=404),
        combined("/a?utm_id=1", status=301),
        combined("/b", status=302),
        "shop.example:80 " + combined("/c", status=301),
        "www.shop.example:443 " + combined("/d", status=301),
    ]
    result = read_text("".join(lines))
    assert [(row["page"], row["time"].second, row["gone"]) for row in result.rows] == [
        ("/lost", 9, True),
        ("/moved", 0, True),
    ]


def test_escapes_and_odd_targets(read_text):
    targets = [r"/say\"hi\"", r"/caf\xe9", r"/a\\x41", "//evil.example/x", "*", "http://example.zip"]
    assert read_text("".join(map(combined, targets))).pages == [
        '/say"hi"',
        "/caf%E9",
        r"/a\x41",
        "/evil.example/x",
        "/",
    ]


def test_every_example_of_the_crawler_list_is_a_crawler():
    examples = [agent for entry in crawleruseragents.CRAWLER_USER_AGENTS_DATA for agent in entry["instances"]]
    # The list also holds the browsers within Instagram's and Facebook's apps, which people use.
    examples = [agent for agent in examples if " Instagram " not in agent and "MetaIAB" not in agent]
    found = are_crawlers(pa.array(examples, pa.binary()), InputSettings())
    assert [agent for agent, crawler in zip(examples, found, strict=True) if not crawler] == []
