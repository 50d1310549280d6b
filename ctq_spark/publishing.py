"""`ctq recommend`: a stored run's lists into the nightly tables."""

from dataclasses import asdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.blocks import stamped
from ctq_spark.config import Config
from ctq_spark.core.vocabulary import Vocabulary
from ctq_spark.distribute import tasks_for
from ctq_spark.errors import UserError
from ctq_spark.ingest.pages import matches
from ctq_spark.ingest.sessions import midnight
from ctq_spark.ingest.settings import PageSettings
from ctq_spark.predictors.base import Predictor, Request, Site
from ctq_spark.serving import Lister
from ctq_spark.settings import RecommendSettings
from ctq_spark.store.lake import Lake, together
from ctq_spark.store.location import absolute, may_be_table
from ctq_spark.store.runs import Publication, Record, Run, now
from ctq_spark.store.schemas import TABLES
from ctq_spark.store.visitors import CONTEXT_COLUMNS
from ctq_spark.stream import Stream
from ctq_spark.terminal import Stages, note
from ctq_spark.user_files import as_pages, read_lines

PAGES_PER_TASK = 50_000
COPIES = "copies"
"""The note of the tables and folders outside the output that were given visitors' lists, for `ctq forget`."""


def publish(
    lake: Lake, record: Record, run: Run, config: Config, stages: Stages, models: tuple[Site, Predictor] | None = None
) -> Publication:
    """Replace each nightly table in one commit, and then point readers at the run."""
    with stages("Writing recommendations"):
        name, settings, lister = _prepare(lake, record, run, config, models)
        public = np.flatnonzero(lister.site.vocabulary.public)
        shares = np.array_split(public, tasks_for(lake.spark, len(public), PAGES_PER_TASK))
        next_pages = Stream.over(lake.spark, shares, lister.for_pages)
        stamp = {"date": run.date, "run_id": run.run_id}
        # Scoring fills the model's caches, which must not happen while another thread sends it to the workers.
        default_pages = stamped(lister.for_anyone(), **stamp)
        together(
            partial(lake.replace, "recommendations", _visitor_lists(lake, run, lister)),
            partial(lake.replace, "next_pages", next_pages.stamped(**stamp)),
            partial(lake.replace, "default_pages", default_pages),
        )
    eligible = np.packbits(lister.request.eligible).tobytes()
    publication = Publication(run.run_id, run.date, now(), name, settings.model_dump_json(), eligible, dict(stages))
    lake.add("published", [asdict(publication)])
    record.publications.append(publication)
    return publication


def write_elsewhere(lake: Lake, record: Record, run: Run, config: Config, table: str, stages: Stages) -> str:
    """One model's lists for every visitor into a table of the user's choice. Nothing is published."""
    table = table if may_be_table(table) else absolute(table)
    if lake.address(table) in map(lake.address, TABLES):
        raise UserError(f"{table} is one of the job's own tables. Choose another name for --table.")
    lake.claim([table])
    copies = lake.state.read(COPIES, {})
    if lake.exists(table) and table not in copies:
        raise UserError(f"{table} exists, and `ctq recommend` did not write it. Choose another name for --table.")
    with stages("Writing recommendations"):
        _, _, lister = _prepare(lake, record, run, config, None)
        lake.state.write(COPIES, copies | {table: "table"})
        lake.replace(table, _visitor_lists(lake, run, lister))
    return lake.address(table)


def allowed_pages(
    vocabulary: Vocabulary, settings: RecommendSettings, pages: PageSettings, main_host: str | None
) -> np.ndarray:
    """bool [pages]: those that the settings let a list hold."""
    names = vocabulary.names
    eligible = vocabulary.public & ~matches(names, settings.exclude)
    if settings.allow:
        allowed = as_pages(read_lines(settings.allow, "recommend.allow"), pages, main_host)
        eligible &= np.isin(np.arange(len(names)), vocabulary.numbers(allowed))
    if vocabulary.public.any() and not eligible.any():
        raise UserError(
            "recommend.allow and recommend.exclude leave no page to recommend. Compare them with page_views."
        )
    return eligible


def _prepare(
    lake: Lake, record: Record, run: Run, config: Config, models: tuple[Site, Predictor] | None
) -> tuple[str, RecommendSettings, Lister]:
    """The run's own model and settings, under whatever the user has set now."""
    name = config.model if "model" in config.model_fields_set else run.model
    trained = RecommendSettings(**run.section("recommend"))
    settings = trained.model_copy(update=config.recommend.model_dump(exclude_unset=True))
    if settings.min_visitors != trained.min_visitors:
        raise UserError(
            f"Run {run.run_id} was trained with recommend.min_visitors={trained.min_visitors}, "
            "which its labels rely on. To change it, run `ctq train` again."
        )
    site, model = models or (record.site(run), record.model(run, name))
    names = site.vocabulary.names
    eligible = allowed_pages(site.vocabulary, settings, run.page_settings, run.main_host)
    eligible &= ~np.isin(np.arange(len(names)), site.vocabulary.numbers(_withdrawn(lake, run, names)))
    if not eligible.any():
        note(f"The lists are empty: no page has recommend.min_visitors={settings.min_visitors} visitors yet.")
    return name, settings, Lister(model, site, Request(settings.top, eligible, settings.exclude_seen))


def _withdrawn(lake: Lake, run: Run, names: pa.StringArray) -> pa.ChunkedArray:
    """Those of the run's pages whose newest answer was 404, 410 or a permanent redirect."""

    def newest(rows: Stream, pages: pa.Array) -> pa.Table:
        return rows.where(pc.field("page").isin(pages)).totals(["page"], time="max")

    # Each of the pages was viewed since then.
    first = midnight(run.first_day)
    gone = newest(lake.scan("gone").where(pc.field("time") >= first), names) if lake.exists("gone") else pa.table({})
    if not len(gone):
        return pa.chunked_array([], pa.string())
    since = pc.min(gone["time"]).as_py().date()
    days = {day for day in lake.partitions("page_views") if day >= since}
    if len(viewed := newest(lake.scan("page_views", ["page", "time"], days), gone["page"].combine_chunks())):
        last_views = viewed["time"].take(pc.index_in(gone["page"], viewed["page"]))
        gone = gone.filter(pc.greater(gone["time"], last_views).fill_null(True))
    return gone["page"]


def _visitor_lists(lake: Lake, run: Run, lister: Lister) -> Stream:
    visitors = lake.scan("visitors", CONTEXT_COLUMNS, [run.run_id])
    return visitors.then(lister.for_visitors).stamped(date=run.date, run_id=run.run_id)
