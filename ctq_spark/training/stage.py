"""`ctq train`: a run's models fitted, checked and stored."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from ctq_spark.blocks import stamped
from ctq_spark.config import Config
from ctq_spark.ingest.storing import REWRITES
from ctq_spark.predictors.base import Predictor, Site
from ctq_spark.report.facts import FACTS
from ctq_spark.store.lake import Lake, together
from ctq_spark.store.runs import SITE, Record, Run, model_rows, new_id, now
from ctq_spark.store.schemas import FORMAT_VERSION
from ctq_spark.stream import Stream
from ctq_spark.terminal import Stages
from ctq_spark.training import checks
from ctq_spark.training.learned import Learned
from ctq_spark.training.update import SUMS, update, wants_updates
from ctq_spark.training.warm import find_previous
from ctq_spark.training.whole import train_whole
from ctq_spark.training.window import open_window
from ctq_spark.upkeep import UNFINISHED


def train(lake: Lake, record: Record, config: Config, stages: Stages) -> tuple[Run, Site, Predictor]:
    """The run's row of `runs` is written last, and only if it passes its checks."""
    ingest = record.ingests[-1]
    # The views were made under the ingest's settings, whatever this command was given.
    settings = config.model_dump(mode="json") | json.loads(ingest.settings)
    config = config.model_copy(update={"pages": type(config.pages)(**settings["pages"])})
    window, published = open_window(lake, config), record.published
    guarded = published if published and not config.force and window.date >= published.date else None
    if guarded:
        checks.check_traffic(window, guarded, config)
    previous, updatable = find_previous(record, window, settings), wants_updates(window, config)
    with ExitStack() as stack:
        learned = update(stack, lake, record, previous, window, config, stages) if previous else None
        if learned is None:
            stack.close()
            learned = train_whole(stack, lake, previous, window, config, ingest.main_host, stages)
        if guarded:
            checks.check_visitors(learned.counts["visitors"], guarded, config)
            checks.check_quality(learned.quality, guarded, config)
        run_id, site = new_id(), learned.site
        with stages("Storing visitors and models"):
            sums = {SUMS: learned.sums.beyond(learned.models.values(), config.predictors)} if updatable else {}
            _store(lake, run_id, learned, sums)
    counts = learned.counts | {
        "pages": len(site.vocabulary),
        "interests": site.segments.n_interests,
        "clusters": site.segments.n_clusters,
        "rewrites": lake.state.read(REWRITES, 0),
        "updatable": int(updatable),
    }
    run = Run(
        run_id=run_id,
        date=window.date,
        oldest=window.oldest,
        newest=window.newest,
        finished=now(),
        format_version=FORMAT_VERSION,
        model=config.model,
        models=list(config.trained_models),
        data_version=ingest.data_version,
        main_host=ingest.main_host,
        warm_from=previous.run.run_id if previous else None,
        settings=json.dumps(settings),
        counts=counts,
        timings=dict(stages),
        quality=learned.quality,
        traffic=window.traffic,
    )
    lake.add("runs", [asdict(run)])
    lake.state.write(UNFINISHED, lake.state.read(UNFINISHED, 1) - 1)
    record.runs.append(run)
    return run, site, learned.models[config.model]


def _store(lake: Lake, run_id: str, learned: Learned, sums: dict[str, Any]) -> None:
    segments = learned.site.segments

    def visitors() -> None:
        for rows in learned.visitors:
            lake.add("visitors", rows.stamped(run_id=run_id))

    def neighbours() -> None:
        rows = learned.neighbours()
        lake.add(
            "neighbours", rows.stamped(run_id=run_id) if isinstance(rows, Stream) else stamped(rows, run_id=run_id)
        )

    def models() -> None:
        lake.add("models", model_rows(run_id, {SITE: learned.site, FACTS: learned.facts(), **sums, **learned.models}))

    clusters = [row | {"run_id": run_id, "interests": segments.interest_labels} for row in segments.cluster_rows()]
    lake.state.write(UNFINISHED, lake.state.read(UNFINISHED, 0) + 1)
    together(visitors, neighbours, models, lambda: lake.add("clusters", clusters))
