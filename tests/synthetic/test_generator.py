import gzip
import itertools
import re
from datetime import datetime

import numpy as np
import pyarrow.compute as pc
import pytest

from ctq_spark.synthetic import generate_requests, plant_histories, plant_site, write_logs
from ctq_spark.synthetic.site import LINK_WEIGHTS
from ctq_spark.synthetic.visits import true_log_likelihoods

LINE = re.compile(r'(\S+) - - \[(.+?)\] "(\w+) (\S+) HTTP/1.1" (\d+) \d+ "[^"]*" "([^"]*)"')


def test_pages_are_drawn_as_the_emissions_say():
    site = plant_site(pages=21, interests=4)
    draws = (np.arange(200_000) + 0.5) / 200_000
    for interest, chances in enumerate(site.emission_chances(np.arange(21)).T):
        drawn = np.bincount(site.emit(np.full(len(draws), interest), draws), minlength=21) / len(draws)
        np.testing.assert_allclose(drawn, chances, atol=2e-5)


def test_interests_and_dwell_follow_the_cluster():
    planted = plant_histories(20_000, 10, clusters=2, interests=3)
    site, histories = planted.site, planted.histories
    views = np.flatnonzero(histories.dwell >= 0)
    rows = planted.clusters[histories.view_visitors[views]], planted.interests[views]
    counts, seconds = np.zeros((2, 3, 3)), np.zeros((2, 3))
    np.add.at(counts, (*rows, planted.interests[views + 1]), 1)
    np.add.at(seconds, rows, histories.dwell[views])
    np.testing.assert_allclose(counts / counts.sum(2, keepdims=True), site.transitions, atol=0.02)
    np.testing.assert_allclose(seconds / counts.sum(2), site.mean_dwell, rtol=0.05)
    gaps = np.diff(histories.times)
    np.testing.assert_allclose(gaps[views], histories.dwell[views], atol=1e-3)
    assert (gaps[(histories.dwell[:-1] < 0) & (np.diff(histories.view_visitors) == 0)] > 1_800).all()


@pytest.mark.parametrize("links", [0, 0.6])
def test_the_true_likelihood_is_the_sum_over_all_paths(links):
    planted = plant_histories(1, 4, clusters=2, pages=6, interests=3, links=links, session_views=1e9)
    site, pages, dwell = planted.site, planted.histories.pages.astype(int), planted.histories.dwell
    emissions = site.emission_chances(pages)
    total = np.zeros(2)
    for path in itertools.product(range(3), repeat=4):
        chance = site.starts[:, path[0]] * emissions[0, path[0]]
        for step in range(1, 4):
            before, now = path[step - 1], path[step]
            targets = site.link(pages[[step - 1]], np.array([now]), np.arange(3))
            chance *= site.transitions[:, before, now]
            chance *= (1 - links) * emissions[step, now] + links * LINK_WEIGHTS[targets == pages[step]].sum()
            chance *= np.exp(-dwell[step - 1] / site.mean_dwell[:, before]) / site.mean_dwell[:, before]
        total += chance
    np.testing.assert_allclose(true_log_likelihoods(site, planted.histories)[0], np.log(total))


def test_more_views_tell_clusters_apart_better():
    assert 0.88 < plant_histories(2_000, 6).true_accuracy < 0.97 < plant_histories(2_000, 17).true_accuracy


def test_renumbering_for_training_keeps_each_view_on_its_page():
    planted = plant_histories(200, 5)
    histories, vocabulary = planted.for_training()
    assert vocabulary.names.take(histories.pages) == planted.site.names.take(planted.histories.pages)
    assert (np.diff(vocabulary.visitors) <= 0).all()


def test_the_seed_decides_everything():
    assert generate_requests(2_000, seed=1) == generate_requests(2_000, seed=1) != generate_requests(2_000, seed=2)


@pytest.mark.parametrize("lines", [1, 5, 250_001])
def test_there_are_exactly_as_many_requests_as_asked_for(lines):
    requests = generate_requests(lines, days=2)
    assert len(requests) == lines
    assert (np.diff(requests["time"].to_numpy()).astype(int) >= 0).all()


def test_each_visitor_has_an_address_and_agent_of_their_own():
    requests = generate_requests(50_000)
    views = requests.filter(pc.is_valid(requests["page"]))
    clients = views.group_by(["address", "agent"]).aggregate([])
    assert len(clients) == len(pc.unique(views["visitor"])) > len(requests) / 20


@pytest.mark.parametrize("compressed", [False, True])
def test_logs_hold_the_page_views_that_are_reported(tmp_path, compressed):
    reported = write_logs(tmp_path, 6_000, days=3, gzip=compressed, lines_per_file=900)
    times, views = [], 0
    for path in sorted(tmp_path.iterdir()):
        lines = (gzip.decompress(path.read_bytes()) if compressed else path.read_bytes()).decode().splitlines()
        assert 0 < len(lines) <= 900
        for line in lines:
            _, stamp, method, url, status, agent = LINE.fullmatch(line).groups()
            times.append(datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z"))
            assert str(times[-1].date()) in path.name
            views += (method, status) == ("GET", "200") and "." not in url and "compatible" not in agent
    assert len(times) == 6_000
    assert times == sorted(times)
    assert views == reported == pytest.approx(1_500, rel=0.05)
