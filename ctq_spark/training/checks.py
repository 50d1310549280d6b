"""The checks that keep a bad night from replacing good recommendations."""

import numpy as np

from ctq_spark.config import Config
from ctq_spark.errors import RefusedError
from ctq_spark.evaluation.metrics import interval, reciprocal_ranks
from ctq_spark.predictors.base import Request
from ctq_spark.predictors.ranking import rank
from ctq_spark.store.runs import Run, now
from ctq_spark.training.models import HeldOut
from ctq_spark.training.window import Window

FEWEST_VIEWS = 100
"""Below this many views a day, or visitors in all, a drop may be chance."""
FEWEST_QUESTIONS = 100
CHECKED_TOP = 20


def refuse(reason: str, published: Run) -> RefusedError:
    return RefusedError(
        f"{reason}\nThe lists of {published.date} (run {published.run_id}) stay published. Use --force to replace them."
    )


def check_traffic(window: Window, published: Run, config: Config) -> None:
    if not window.has_views_on_date:
        raise refuse(f"No page views on {window.date}. Has the log feed stopped?", published)
    usual, share = min(published.traffic), config.checks.min_traffic
    # A scheduler names a day that is over, so a feed that died early in it shows. Otherwise the day may be in progress.
    whole_day = config.date and published.date < config.date < now().date()
    views, when = (
        (window.views_on_date, f"on {window.date}") if whole_day else (window.traffic[0], "in the last 24 hours")
    )
    if usual >= FEWEST_VIEWS and views < share * usual:
        raise refuse(
            f"The input has collapsed: {views:,} views {when}, under {share:.0%} "
            f"(checks.min_traffic) of the {usual:,} on the quietest recent day.",
            published,
        )


def check_visitors(visitors: int, published: Run, config: Config) -> None:
    # A shorter window has fewer visitors because it was asked to.
    usual = published.counts["visitors"] * min(1, config.train.days / ((published.date - published.first_day).days + 1))
    share = config.checks.min_visitors_kept
    if usual >= FEWEST_VIEWS and visitors < share * usual:
        raise refuse(
            f"The input has collapsed: {visitors:,} visitors in the training window, under {share:.0%} "
            f"(checks.min_visitors_kept) of the published run's {published.counts['visitors']:,}.",
            published,
        )


def quality_of(held_out: HeldOut, config: Config) -> dict[str, float]:
    """Each model's MRR and hit rate on the held-out next clicks, and how far `model` may be above the bar."""
    site, questions = held_out.site, held_out.questions
    clicks = questions.contexts.lengths > 0
    visitors = questions.visitors[clicks]
    if len(np.unique(visitors)) < 2:
        return {}
    request = Request(CHECKED_TOP, site.vocabulary.public & (site.popularity > 0))
    quality, ranks = {"questions": float(clicks.sum())}, {}
    for name, model in held_out.models.items():
        ranks[name] = reciprocal_ranks(rank(model, site, questions.contexts, request), questions)[clicks]
        for metric, values in (("mrr", ranks[name]), ("hit_rate", 1.0 * (ranks[name] > 0))):
            keys = (f"{name}.{metric}{end}" for end in ("", ".low", ".high"))
            quality |= zip(keys, interval(values, visitors), strict=True)
    margin = ranks[config.model] - config.checks.min_quality * ranks["popular"]
    _, low, high = interval(margin, visitors)
    return quality | {"margin_low": low, "margin_high": high}


def check_quality(quality: dict[str, float], published: Run, config: Config) -> None:
    if quality.get("questions", 0) >= FEWEST_QUESTIONS and quality["margin_high"] < 0:
        raise refuse(
            f"The model {config.model} scores MRR {quality[f'{config.model}.mrr']:.3f} on held-out clicks, "
            f"clearly under {config.checks.min_quality:.0%} (checks.min_quality) "
            f"of popular's {quality['popular.mrr']:.3f}.",
            published,
        )
