"""A night that trains on the whole window."""

from contextlib import ExitStack
from functools import partial

from ctq_spark.config import Config
from ctq_spark.report.facts import gather_facts
from ctq_spark.store.lake import Lake
from ctq_spark.terminal import Stages
from ctq_spark.training import checks
from ctq_spark.training.corpus import open_corpus
from ctq_spark.training.learned import Learned
from ctq_spark.training.models import WarmStart, train_models
from ctq_spark.training.visitors import profile_visitors
from ctq_spark.training.vocabulary import choose_vocabulary
from ctq_spark.training.warm import Previous
from ctq_spark.training.window import Window


def train_whole(
    stack: ExitStack,
    lake: Lake,
    previous: Previous | None,
    window: Window,
    config: Config,
    main_host: str | None,
    stages: Stages,
) -> Learned:
    """The result's tables can be read until `stack` is closed."""
    with stages("Preparing sessions"):
        vocabulary = partial(choose_vocabulary, config=config, main_host=main_host)
        sessions = partial(lake.scan, "sessions", partitions=window.daily_sessions.keys())
        corpus = stack.enter_context(open_corpus(lake, sessions, window.views, vocabulary, window.end))
        size = corpus.size
        quality = previous.passed(corpus, config) if previous and previous.tuning_lasts else {}

    warm = WarmStart(previous.site, previous.outgrown, previous.models if quality else None) if previous else None
    trained = train_models(corpus, config.trained_models, config, main_host, stages, warm)
    return Learned(
        site=trained.site,
        models=trained.models,
        sums=trained.sums,
        quality=checks.quality_of(trained.held_out, config) if trained.held_out else quality,
        counts={
            "views": size.views,
            "sessions": size.sessions,
            "visitors": size.visitors,
            "merged_views": previous.run.counts["merged_views"] if previous and not previous.outgrown else window.views,
            "days_since_tuning": previous.days_since_tuning if previous and quality else 0,
            "days_updated": 0,
        },
        visitors=[profile_visitors(corpus, trained.site.segments)],
        neighbours=trained.neighbours.rows,
        facts=partial(gather_facts, trained.site, trained.sample.histories, window.daily_sessions),
    )
