"""Audience segments and page recommendations from web logs, on Apache Spark and Delta Lake."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctq_spark.config import Config
    from ctq_spark.errors import BusyError, RefusedError, UserError
    from ctq_spark.ingest.visitors import visitor_id
    from ctq_spark.pipeline import run
    from ctq_spark.recommender import Recommender

__all__ = ["BusyError", "Config", "Recommender", "RefusedError", "UserError", "run", "visitor_id"]

# Imported on first use, so that a web server needs no Spark, and a worker loads only the code that it runs.
_HOMES = {
    "BusyError": "errors",
    "Config": "config",
    "Recommender": "recommender",
    "RefusedError": "errors",
    "UserError": "errors",
    "run": "pipeline",
    "visitor_id": "ingest.visitors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
