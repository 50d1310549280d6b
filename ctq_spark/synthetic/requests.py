"""What a web server would see of a planted site: page views among assets, crawlers, errors and redirects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from ctq_spark.core.ragged import offsets_of, owners, places
from ctq_spark.synthetic.site import Site, choose, plant_site, scatter
from ctq_spark.synthetic.visits import DAY, FIRST_MOMENT, elapsed, walk

ORIGIN = "https://shop.example"
CHUNK_LINES = 100_000
SESSION_VIEWS = 3.0
FOLLOWERS_PER_VIEW = 2.6
ROBOT_SHARE = 0.1
RETURNING_SHARE = 0.35
CAMPAIGN_SHARE = 0.15
HOURLY_TRAFFIC = np.array([3, 2, 1, 1, 1, 2, 3, 5, 7, 8, 9, 9, 10, 10, 9, 9, 9, 10, 11, 12, 12, 10, 7, 5])

WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
BROWSERS = [
    agent
    for release in range(115, 123)
    for agent in (
        f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {WEBKIT} Chrome/{release}.0.0.0 Safari/537.36",
        f"Mozilla/5.0 (Linux; Android 10; K) {WEBKIT} Chrome/{release}.0.0.0 Mobile Safari/537.36",
        f"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) {WEBKIT} Chrome/{release}.0.0.0 Safari/537.36",
        f"Mozilla/5.0 (X11; Linux x86_64; rv:{release}.0) Gecko/20100101 Firefox/{release}.0",
        f"Mozilla/5.0 (iPhone; CPU iPhone OS 16_{release - 115} like Mac OS X) AppleWebKit/605.1.15 "
        f"(KHTML, like Gecko) Version/16.{release - 115} Mobile/15E148 Safari/604.1",
    )
]
ROBOTS = [
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)",
    "Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)",
    "Mozilla/5.0 (compatible; YandexBot/3.0; +http://yandex.com/bots)",
]
ELSEWHERE = [None, None, "https://search.example/", "https://search.example/", "https://social.example/feed"]
CAMPAIGNS = ["?utm_source=newsletter&utm_medium=email&utm_content=", "?gclid=Cj0KCQ", "?fbclid=IwAR"]

# What a browser asks for after a page: share, method, URL, status. The first is the page's own picture.
FOLLOWERS = [
    (0.36, "GET", "", 200),
    (0.10, "GET", "/static/css/site.css?v=41", 200),
    (0.06, "GET", "/static/css/site.css?v=41", 304),
    (0.12, "GET", "/static/js/shop.min.js", 200),
    (0.06, "GET", "/static/js/shop.min.js", 304),
    (0.08, "GET", "/static/fonts/body.woff2", 200),
    (0.08, "GET", "/static/img/logo.svg", 200),
    (0.05, "GET", "/favicon.ico", 200),
    (0.04, "POST", "/api/basket", 200),
    (0.02, "GET", "/offers", 301),
    (0.01, "GET", "/account", 302),
    (0.015, "GET", "/sale/winter", 404),
    (0.005, "GET", "/checkout", 500),
]
SHARES, METHODS, FOLLOWER_URLS, STATUSES = zip(*FOLLOWERS, strict=True)

# A request before its text is made. `follower` is -1 for a page, and a robot's `visitor` is below zero.
REQUEST = np.dtype(
    [("time", "i8"), ("visitor", "i8"), ("page", "i4"), ("referrer", "i4"), ("follower", "i4"), ("campaign", "i4")]
)


def joined(*parts: pa.Array | str) -> pa.Array:
    """The parts end to end, row by row."""
    return pc.binary_join_element_wise(*parts, "")


def _text(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def _time_of_day(share: ArrayLike) -> np.ndarray:
    """The second by which this share of a day's traffic has come."""
    return np.interp(np.asarray(share), offsets_of(HOURLY_TRAFFIC) / HOURLY_TRAFFIC.sum(), np.arange(25) * 3_600)


class _Traffic:
    """Draws one stretch of time after another, and remembers how many visitors there have been."""

    def __init__(self, site: Site, end: int, seed: int) -> None:
        self.site, self.end, self.visitors = site, end, 0
        self.random = np.random.default_rng([seed, 2])
        pictures = joined("/media", site.names, ".jpg")
        self.urls = pa.concat_arrays([site.names, pictures, pa.array(FOLLOWER_URLS)])
        self.referrers = pa.concat_arrays([joined(ORIGIN, site.names), pa.array(ELSEWHERE)])

    def _clusters(self, visitors: np.ndarray) -> np.ndarray:
        return choose(self.site.weights, scatter(visitors))

    def _arrivals(self, count: int) -> np.ndarray:
        """The visitor of each next session. One visitor in four ever returns, most often soon."""
        returning = self.random.random(count) < RETURNING_SHARE
        returning[0] &= self.visitors > 0
        newest = self.visitors - 1 + np.cumsum(~returning)
        self.visitors = int(newest[-1]) + 1
        earlier = (newest * (1 - self.random.random(count) ** 2)).astype(np.int64) // 4 * 4
        return np.where(returning, earlier, newest)

    def _moments(self, count: int, day: int, part: tuple[float, float]) -> np.ndarray:
        """Times in this part of the day's traffic, in order."""
        return day + _time_of_day(np.sort(self.random.uniform(*part, count)))

    def _people(self, lines: int, day: int, part: tuple[float, float]) -> np.ndarray:
        random, n_pages = self.random, len(self.site.names)
        # There are enough views even if none has a follower; those past the quota of lines are dropped.
        line_offsets = offsets_of(1 + random.poisson(FOLLOWERS_PER_VIEW, lines))
        line_offsets = np.append(line_offsets[line_offsets < lines], lines)
        n_views = len(line_offsets) - 1
        offsets = offsets_of(random.geometric(1 / SESSION_VIEWS, n_views))
        offsets = np.append(offsets[offsets < n_views], n_views)
        sessions, firsts = owners(offsets), offsets[:-1]

        visitors = self._arrivals(len(firsts))
        pages, dwell, _ = walk(self.site, self._clusters(visitors), offsets, random)
        since = elapsed(dwell, offsets)
        starts = self._moments(len(firsts), day, part)
        referrers = np.roll(pages, 1)
        referrers[firsts] = n_pages + random.integers(len(ELSEWHERE), size=len(firsts))
        campaigns = np.zeros(n_views, np.int64)
        campaigns[firsts] = random.integers(1, 2**31, len(firsts)) * (random.random(len(firsts)) < CAMPAIGN_SHARE)

        views, follows = owners(line_offsets), places(line_offsets) > 0
        requests = np.empty(lines, REQUEST)
        requests["time"] = np.minimum((starts[sessions] + since)[views] + follows * random.random(lines), self.end - 1)
        requests["visitor"] = visitors[sessions][views]
        requests["page"] = pages[views]
        requests["referrer"] = np.where(follows, pages[views], referrers[views])
        requests["follower"] = np.where(follows, choose(np.array(SHARES), random.random(lines)), -1)
        requests["campaign"] = np.where(follows, 0, campaigns[views])
        return requests

    def _robots(self, lines: int, day: int, part: tuple[float, float]) -> np.ndarray:
        requests = np.zeros(lines, REQUEST)
        requests["time"] = self._moments(lines, day, part)
        requests["visitor"] = -1 - self.random.integers(8 * len(ROBOTS), size=lines)
        requests["page"] = self.random.integers(len(self.site.names), size=lines)
        requests["referrer"] = len(self.site.names)
        requests["follower"] = -1
        return requests

    def draw(self, lines: int, day: int, part: tuple[float, float]) -> list[np.ndarray]:
        """The requests of robots, and of the sessions that begin, in this part of a day."""
        robots = int(lines * ROBOT_SHARE)
        return [self._people(lines - robots, day, part), self._robots(robots, day, part)] if lines else []

    def table(self, requests: np.ndarray) -> pa.Table:
        """The requests as text, with the truth beside them."""
        n_pages = len(self.site.names)
        page, follower, campaign = (np.ascontiguousarray(requests[name]) for name in ("page", "follower", "campaign"))
        visitors, who = np.unique(requests["visitor"], return_inverse=True)
        # An odd factor permutes the addresses of 10/8; visitors who then share one differ in their browser.
        number = visitors * 7_368_787 % 2**24
        addresses = joined("10.", _text(number >> 16), ".", _text(number >> 8 & 255), ".", _text(number & 255))
        browsers = (number // 7 + (visitors >> 24)) % len(BROWSERS)
        agents = np.where(visitors < 0, len(BROWSERS) + visitors % len(ROBOTS), browsers)

        url = np.select([follower < 0, follower == 0], [page, n_pages + page], 2 * n_pages + follower)
        tagged = np.flatnonzero(campaign)
        tags = joined(pa.array(CAMPAIGNS).take(campaign[tagged] % len(CAMPAIGNS)), _text(campaign[tagged]))
        suffixes = pa.concat_arrays([pa.array([""]), tags]).take(np.cumsum(campaign > 0) * (campaign > 0))
        status = np.array([*STATUSES, 200], np.int16)[follower]
        robot = visitors[who] < 0
        return pa.table(
            {
                "address": addresses.take(who),
                "agent": pa.array(BROWSERS + ROBOTS).take(agents[who]),
                "time": pa.array(np.ascontiguousarray(requests["time"]), pa.timestamp("s", "UTC")),
                "method": pa.array(["GET", *METHODS]).take(follower + 1),
                "url": joined(self.urls.take(url), suffixes),
                "status": status,
                "size": np.where(status == 304, 0, 400 + scatter(url) * 60_000).astype(np.int32),
                "referrer": self.referrers.take(np.ascontiguousarray(requests["referrer"])),
                "page": self.site.names.take(pa.array(page, mask=robot | (follower >= 0))),
                "visitor": pa.array(visitors[who], mask=robot),
                "cluster": pa.array(self._clusters(visitors)[who], mask=robot),
            }
        )


def request_chunks(
    lines: int,
    *,
    seed: int = 0,
    days: int = 7,
    pages: int | None = None,
    interests: int | None = None,
    clusters: int = 4,
    links: float = 0.6,
) -> Iterator[pa.Table]:
    """Exactly `lines` requests from 2024-03-01 on, in time order, as tables of bounded size that each lie in one day.

    Beside what a server logs, `page` is the true page of a human page view and null for any other request, and
    `visitor` and `cluster` are null for robots. By default the site grows with the traffic: a page to 600 lines.
    """
    pages = pages or max(120, lines // 600)
    interests = interests or min(pages, 8 if pages < 2_000 else 16)
    traffic = _Traffic(plant_site(pages, interests, clusters, links, seed), FIRST_MOMENT + days * DAY, seed)
    parts = max(1, -(-lines // (days * CHUNK_LINES)))
    quotas = np.diff(np.arange(days * parts + 1) * lines // (days * parts))
    waiting = np.zeros(0, REQUEST)
    for chunk, quota in enumerate(quotas):
        day, part = FIRST_MOMENT + chunk // parts * DAY, chunk % parts
        requests = np.concatenate([waiting, *traffic.draw(int(quota), day, (part / parts, (part + 1) / parts))])
        requests = requests.take(np.argsort(requests["time"], kind="stable"))
        until = day + int(_time_of_day((part + 1) / parts))
        due, waiting = np.split(requests, [np.searchsorted(requests["time"], until)])
        if len(due):
            yield traffic.table(due)


def generate_requests(lines: int, **options: Any) -> pa.Table:
    """All the requests of `request_chunks` in one table."""
    return pa.concat_tables(request_chunks(lines, **options))
