import pyarrow as pa
import pytest
from pydantic import ValidationError

from ctq_spark.ingest.pages import matches, normalise_page
from ctq_spark.ingest.settings import InputSettings, PageSettings


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("https://WWW.Shop.example:8443", "/"),
        ("https://ann:secret@shop.example/a#top", "/a"),
        ("http://192.0.2.1/a", "/a"),
        ("http://[2001:db8::1]:80/a", "/a"),
        ("https://blog.example/a?b=2&a=1&b=1", "//blog.example/a?a=1&b=2&b=1"),
        ("//blog.example/a", "//blog.example/a"),
        ("https://shop.example//evil.example/", "/evil.example/"),
        ("/\\evil.example", "/%5Cevil.example"),
        ("/a;JSESSIONID=AB12?x=1", "/a?x=1"),
        ("/(S(lit3py55t21z5v55vlm25s55))/cart.aspx", "/cart.aspx"),
        ("/reset?access_token=t&PHPSESSID=s&step=2", "/reset?step=2"),
        ("/hi?to=ann%40example.com&lang=de", "/hi?lang=de"),
        ("/in?next=%2Freset%3Ftoken%3Dabc", "/in"),
        ("/in?t=eyJhbGciOiJIUzI1NiJ9.e30.x", "/in"),
        ("/callback?code=abc&state=xyz", "/callback"),
        ("/stores?state=TX", "/stores?state=TX"),
        ("/a?%75tm_source=x", "/a"),
        ("/%e2%82%ac%E9%2f%41", "/€%E9%2fA"),
        ("/a\x1b[2J", "/a%1B[2J"),
        ("SKU 12?utm_id=3", "SKU 12?utm_id=3"),
    ],
)
def test_page_of_a_url(url, page):
    assert normalise_page(url, PageSettings(), "shop.example") == page
    assert normalise_page(page, PageSettings(), "shop.example") == page


def test_settings_choose_parameters_and_aliases():
    url = "https://m.shop.example/a?id=1&sort=up&key=k"
    aliases = {"M.shop.example": "www.shop.example"}
    assert normalise_page(url, PageSettings(keep_parameters=["id", "key"]), None) == "/a?id=1&key=k"
    assert normalise_page(url, PageSettings(keep_parameters=[]), "shop.example") == "//m.shop.example/a"
    assert normalise_page(url, PageSettings(drop_parameters=["s*"], host_aliases=aliases), "shop.example") == "/a?id=1"


NAMES = ["/cart", "/cart?step=2", "/carts", "/admin/x", "//blog.example/admin/y", "//blog.example/", "sku.1"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("/cart", ["/cart", "/cart?step=2"]),
        ("*?step=*", ["/cart?step=2"]),
        ("/admin/*", ["/admin/x", "//blog.example/admin/y"]),
        ("https://www.blog.example", ["//blog.example/admin/y", "//blog.example/"]),
        ("//*.example/admin/*", ["//blog.example/admin/y"]),
        (r"re:^/cart\w", ["/carts"]),
        ("sku.*", ["sku.1"]),
    ],
)
def test_patterns(pattern, matched):
    assert pa.array(NAMES).filter(matches(pa.array(NAMES), [pattern])).to_pylist() == matched


@pytest.mark.parametrize(
    ("section", "values", "message"),
    [
        (PageSettings, {"exclude": ["re:("]}, "no valid pattern"),
        (InputSettings, {"timezone": "Europe/Berln"}, "no time zone"),
        (InputSettings, {"time_format": "%d.%m.%Y"}, "strftime"),
        (InputSettings, {"time_format": "yyyy-mm-dd HH:mm"}, "mixes up letters"),
        (InputSettings, {"time_format": "dd:HH:mm:ss"}, "input.month"),
        (InputSettings, {"log_format": "%h %b"}, "needs a time"),
        (InputSettings, {"trusted_proxies": ["proxy"]}, "IPv4 or IPv6"),
        (InputSettings, {"encoding": "klingon"}, "no text encoding"),
    ],
)
def test_wrong_settings_are_refused(section, values, message):
    with pytest.raises(ValidationError, match=message):
        section(**values)
