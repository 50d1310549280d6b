"""The settings of the job's own stages. Readers and models keep theirs beside their code."""

from pydantic import Field, field_validator

from ctq_spark.ingest.patterns import check_patterns
from ctq_spark.section import Section


class SessionSettings(Section):
    idle_minutes: float = Field(30, gt=0, le=1440)
    """A longer pause than this ends a session."""
    merge_reloads: bool = True
    """Count views of one page in a row as one view, with their dwell added up."""
    max_views_a_day: int = Field(2000, ge=0)
    """A visitor's day (UTC) with more page views is left out of the sessions; 0 for no limit."""
    max_views_a_minute: int = Field(120, ge=0)
    """So is a day with more page views than this in any 60 seconds; 0 for no limit."""


class TrainSettings(Section):
    days: int = Field(30, ge=1, le=3660)
    """Training reads this many days, ending on `date`."""
    max_pages: int = Field(300_000, ge=1, le=500_000)
    """The models know this many pages: those with the most visitors."""
    categories: str | None = None
    """A CSV file with the columns `page` and `category`. The categories seed and name the interests."""
    warm_start: bool = True
    """Start from the last run's models, so that clusters and interests keep their numbers and labels."""
    update: bool | None = None
    """Between weekly trainings, only add each night's views to the last run. Unset, this begins at a million views."""


class RecommendSettings(Section):
    top: int = Field(20, ge=1, le=1000)
    """Pages in each stored list."""
    min_visitors: int = Field(3, ge=1)
    """A page appears in no list, label, reason or report until this many visitors have viewed it."""
    allow: str | None = None
    """A file with one page a line. Only these may be recommended."""
    exclude: tuple[str, ...] = ()
    """Patterns of pages that are never recommended, written as in `pages.exclude`."""
    exclude_seen: bool = False
    """Leave out the pages of this visit, and of the visitor's last 200 views."""

    @field_validator("exclude")
    @classmethod
    def _check_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        check_patterns(patterns)
        return patterns


class CheckSettings(Section):
    min_traffic: float = Field(0.2, ge=0, le=1)
    """Refuse if the last 24 hours have less than this share of the views of the published run's quietest recent day."""
    min_visitors_kept: float = Field(0.5, ge=0, le=1)
    """Refuse if the training window has less than this share of the published run's visitors for each of its days."""
    min_quality: float = Field(0.8, ge=0)
    """Refuse if held-out MRR is below this share of `popular`'s, with 95% confidence."""


class KeepSettings(Section):
    runs: int = Field(7, ge=1)
    """How many of the runs with the newest dates to keep, beside the published one and the last backfill."""
    days: int = Field(90, ge=1, le=36600)
    """Days of page views and sessions to keep, ending on the published run's date."""
