"""The days that a run trains on, and how much traffic they had."""

import datetime as dt
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.config import Config
from ctq_spark.errors import UserError
from ctq_spark.ingest.sessionise import SECOND
from ctq_spark.ingest.sessions import ONE_DAY, midnight
from ctq_spark.store.lake import Lake
from ctq_spark.terminal import note

DAYS_COMPARED = 7
HOUR = 3600
STRAY_VIEWS = 20


@dataclass(frozen=True)
class Window:
    date: dt.date
    newest: dt.date
    """The last day that is stored, in the window or outside it."""
    views: int
    stored_sessions: dict[dt.date, int]
    """By the day that they start, in the window or outside it."""
    last_views: dict[dt.date, dt.datetime]
    """Of the sessions of each day in the window. The last may run on past `end`."""
    traffic: list[int]
    """Views in the 24 hours up to the last session's hour, then in each whole 24 hours before, for a week."""
    views_on_date: int
    """In the sessions that start on it."""

    @property
    def oldest(self) -> dt.date:
        return min(self.stored_sessions)

    @property
    def daily_sessions(self) -> dict[dt.date, int]:
        return {day: count for day, count in self.stored_sessions.items() if day in self.last_views}

    @property
    def has_views_on_date(self) -> bool:
        return max(self.last_views.values()) >= midnight(self.date)

    @property
    def end(self) -> dt.datetime:
        return midnight(self.date + ONE_DAY)


def open_window(lake: Lake, config: Config) -> Window:
    sessions = lake.scan("sessions", ["date", "start", "end", "dwell"]).map(_hourly)
    hours = sessions.totals(["date", "hour"], sessions="sum", views="sum", end="max").to_pylist()
    if not hours:
        raise UserError(
            f"{lake.where} holds no sessions: every visitor's day was beyond what a person does. "
            "If all traffic has one address, log the forwarded one; "
            "otherwise raise sessions.max_views_a_day and sessions.max_views_a_minute."
        )
    stored = dict.fromkeys(sorted(hour["date"] for hour in hours), 0)
    for hour in hours:
        stored[hour["date"]] += hour["sessions"]
    newest = _newest_day(hours, config.train.days)
    date = config.date or newest
    first = date - ONE_DAY * (config.train.days - 1)
    hours = [hour for hour in hours if first <= hour["date"] <= date]
    if not hours:
        raise UserError(
            f"No page views from {first} to {date}: the stored ones run from {min(stored)} to {newest}. "
            "Give another --date, or none."
        )

    earliest, latest = min(hour["hour"] for hour in hours), max(hour["hour"] for hour in _past(hours))
    traffic = [0] * max(1, min(DAYS_COMPARED, (latest - earliest + 1) // 24))
    for hour in hours:
        if 0 <= (days_back := (latest - hour["hour"]) // 24) < len(traffic):
            traffic[days_back] += hour["views"]
    return Window(
        date=date,
        newest=newest,
        views=sum(hour["views"] for hour in hours),
        stored_sessions=stored,
        last_views={hour["date"]: hour["end"] for hour in sorted(hours, key=lambda hour: hour["end"])},
        traffic=traffic,
        views_on_date=sum(hour["views"] for hour in hours if hour["date"] == date),
    )


def _hourly(sessions: pa.Table) -> pa.Table:
    return pa.table(
        {
            "date": sessions["date"],
            "hour": sessions["start"].cast(pa.int64()).to_numpy() // (HOUR * SECOND),
            "sessions": np.ones(len(sessions), np.int64),
            "views": pc.list_value_length(sessions["dwell"]).cast(pa.int64()),
            "end": sessions["end"],
        }
    )


def _past(hours: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the hours that have yet to come, which one server's wrong clock can fill."""
    return [hour for hour in hours if hour["hour"] * HOUR <= time.time()] or hours


def _newest_day(hours: list[dict[str, Any]], days: int) -> dt.date:
    """The day of the newest view, unless a few strays follow a gap so long that they alone would be trained on."""
    hours = _past(hours)
    last = max(hour["date"] for hour in hours)
    recent = sum(hour["views"] for hour in hours if hour["date"] > last - ONE_DAY * days)
    earlier = [hour for hour in hours if hour["date"] <= last - ONE_DAY * days]
    if recent < min(STRAY_VIEWS, sum(hour["views"] for hour in earlier) / 100):
        note(f"Only {recent} views are in the {days} days up to {last}, so they do not set the date. --date can.")
        return _newest_day(earlier, days)
    return max(hour["end"] for hour in hours).astimezone(dt.UTC).date()
