"""Everything that the report shows, read from an output's tables."""

from collections import Counter
from typing import Any

import numpy as np

from ctq_spark.core.histories import Histories
from ctq_spark.predictors.base import Contexts, Predictor, Request, Site
from ctq_spark.predictors.ranking import rank
from ctq_spark.predictors.reasons import Explainer
from ctq_spark.report import charts
from ctq_spark.report.facts import FACTS, Facts
from ctq_spark.report.portraits import Portrait, colours_of, portraits_of, site_shares, visits_of
from ctq_spark.report.themes import Themes
from ctq_spark.store.runs import Record, Run

ITEMS_SHOWN = 5


def contents_of(record: Record) -> dict[str, Any]:
    """The variables of the template."""
    run, publication = record.current()
    site, facts = record.site(run), record.stored(run, FACTS)
    min_visitors = publication.recommend.min_visitors
    themes = Themes.of(site)
    portraits = portraits_of(site, facts, themes, min_visitors)
    colours = colours_of(portraits)
    model, request = record.model(run, publication.model), publication.request(site)
    scored = [name for name in run.models if f"{name}.mrr" in run.quality]
    scored.sort(key=lambda name: -run.quality[f"{name}.mrr"])
    earlier = [other for other in record.runs if other.finished < run.finished and other.date <= run.date]
    previous = earlier[-1] if earlier else None
    sizes = record.tables.records("clusters", ["label", "weight"], run_id=previous.run_id) if previous else []
    return {
        "run": run,
        "model": publication.model,
        "min_visitors": min_visitors,
        "facts": facts,
        "segments": site.segments,
        "page_name": lambda page: site.vocabulary.names[page].as_py(),
        "themes": themes,
        "portraits": portraits,
        "colours": colours,
        "site_shares": site_shares(site, facts.habits),
        "site_visits": visits_of(facts.habits),
        "samples": {portrait.cluster: _sample_list(site, model, request, portrait) for portrait in portraits},
        "scored": scored,
        "previous": previous,
        "previous_weights": {row["label"]: row["weight"] for row in sizes},
        "account": _account(record, run),
        "timings": run.timings | publication.timings,
        "charts": _charts(site, facts, themes, portraits, colours)
        | ({"quality": charts.quality(run.quality, scored, publication.model)} if scored else {}),
    }


def _charts(
    site: Site, facts: Facts, themes: Themes, portraits: list[Portrait], colours: dict[int, str]
) -> dict[str, charts.Chart]:
    """Those that have something to show."""
    segments, habits = site.segments, facts.habits
    pooled = themes.habits(habits)
    found = {f"steps-{p.cluster}": charts.steps(p, pooled, themes.labels, colours) for p in portraits}
    if len(portraits) > 1:
        found["divergence"] = charts.divergence(portraits, segments.clusters.stationary(segments.site))
    if len(segments.merge_levels) > 1:
        found["merge"] = charts.merge(segments)
    if habits.stays.any():
        found["dwell"] = charts.dwell(segments, habits)
    if habits.stays.any() and facts.pages:
        names = site.vocabulary.names.take([page.page for page in facts.pages]).to_pylist()
        found["attention"] = charts.attention(facts, names)
    return found | {"sessions": charts.sessions(facts.daily_sessions)}


def _sample_list(site: Site, model: Predictor, request: Request, portrait: Portrait) -> list[tuple[int, str]]:
    """Pages and reasons for a made-up member on the cluster's most distinctive page. A real one's would expose them."""
    contexts = Contexts(
        current=Histories.landings(np.array(portrait.pages[0].pages), site.now)
        if portrait.pages
        else Histories.empty(1),
        past=Histories.empty(1),
        membership=np.eye(site.segments.n_clusters, dtype=np.float32)[[portrait.cluster]],
        stationary=site.segments.clusters.stationary(site.segments.site)[[portrait.cluster]].astype(np.float32),
    )
    found = rank(model, site, contexts, request)
    reasons = Explainer(site)(found.reasons, found.subjects).to_pylist()
    return list(zip(found.pages.tolist(), reasons, strict=True))[:ITEMS_SHOWN]


def _account(record: Record, run: Run) -> dict[str, Any]:
    """What became of the lines that were read for this run: those since the last run that had other data."""
    before = [r.finished for r in record.runs if r.finished < run.finished and r.data_version != run.data_version]
    ingests = [i for i in record.ingests if i.finished <= run.finished and (not before or i.finished > before[-1])]
    sums = ("lines", "views", "unreadable", "excess_days", "excess_views")
    filtered = sum((Counter(ingest.filtered) for ingest in ingests), Counter[str]())
    return {name: sum(getattr(ingest, name) for ingest in ingests) for name in sums} | {
        "filtered": filtered.most_common(),
        "since": before[-1] if before else None,
    }
