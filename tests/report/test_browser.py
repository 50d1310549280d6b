"""The report in a real Chromium."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from ctq_spark.core.settings import SegmentSettings
from ctq_spark.report.page import Report, render
from ctq_spark.synthetic import plant_histories
from tests.builders import histories_of, vocabulary_of
from tests.core.local import fit_locally
from tests.report.outputs import HOSTILE, Memory, fit

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens a page, gives its innermost frame once drawn, and fails on any console message or request."""
    file = tmp_path_factory.mktemp("browser") / "report.html"

    @contextmanager
    def open_page(content):
        file.write_text(content, "utf-8")
        page, problems = browser.new_page(), []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        page.goto(file.as_uri())
        frame = page.frames[-1]
        frame.wait_for_selector("body.drawn", timeout=90_000)
        assert all(chart.locator(".point, .hm image").count() for chart in frame.locator(".chart").all())
        assert not {"nan", "nan%", "inf", "inf%", "None"} & set(frame.inner_text("body").split())
        yield frame
        page.close()
        assert problems == []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield open_page
        browser.close()


def test_every_chart_draws_and_hostile_names_stay_text(opened, hostile):
    site = hostile.site(hostile.published)
    with opened(render(hostile)) as frame:
        assert frame.locator(".chart").count() == site.segments.n_clusters + 6
        assert frame.locator(".graph:has(.arrow)").count() == site.segments.n_clusters

        listed = frame.locator(".ranking .page").all_text_contents()
        spelled = [
            name.replace("\u202e", r"\u202e").replace("\x1b", r"\x1b") for name in site.vocabulary.names.tolist()
        ]
        assert sorted(listed) == sorted(spelled[:-5])
        for name in HOSTILE[:-1]:
            point = next(place for place, shown in enumerate(listed) if shown.startswith(name))
            frame.evaluate("n => Plotly.Fx.hover('chart-attention', [{curveNumber: 1, pointNumber: n}])", point)
            expect(frame.locator("#chart-attention .hovertext .line").first).to_have_text(listed[point])
        ticks = frame.locator("#chart-divergence .ytick").all_text_contents()
        assert any("<" in tick for tick in ticks)
        assert frame.locator("img, svg a, [onmouseover], .ytick tspan").count() == 0
        assert frame.locator("script").count() == 4
        assert frame.evaluate("window.hacked") is None

        frame.fill("#filter", "ONERROR")
        assert frame.locator(".ranking .page:visible").count() == sum("onerror" in name for name in listed)


def test_it_shows_in_a_notebook_frame(opened, hostile):
    with opened(Report(render(hostile))._repr_html_()) as frame:
        assert frame.parent_frame is not None
        frame.click("nav >> text=Data")
        assert frame.evaluate("scrollY") > 1000


@pytest.mark.parametrize(
    ("visitors", "public", "says"),
    [
        ([[[0]]], [False], "No page has 3 visitors yet"),
        ([[[0, 1, 0]]], [False, False], "No page can be recommended yet"),
        ([[[0]]] * 5, [True], "Ranked by views"),
    ],
    ids=["one view", "one visitor", "one page and no dwell"],
)
def test_a_tiny_run(opened, tmp_path, visitors, public, says):
    histories = histories_of(visitors)
    record = Memory(tmp_path).publish(*fit(histories, vocabulary_of(len(public), public)), histories)
    with opened(render(record)) as frame:
        assert says in frame.inner_text("main")


@pytest.mark.slow
def test_many_interests_and_clusters_of_which_some_are_empty(opened, tmp_path):
    histories, vocabulary = plant_histories(500, 16, pages=600, interests=64).for_training()
    segments = fit_locally(histories, vocabulary, SegmentSettings(interests=128))
    clusters = segments.clusters.take(np.arange(12) % segments.n_clusters)
    clusters = replace(clusters, weights=np.append(np.full(11, 1 / 11), 0))
    segments = replace(segments, clusters=clusters, cluster_labels=tuple("abcdefghijkl"))
    record = Memory(tmp_path).publish(*fit(histories, vocabulary, segments=segments), histories)
    with opened(render(record)) as frame:
        assert (frame.locator("article").count(), frame.locator(".tiles table").count()) == (12, 128)
        assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")
