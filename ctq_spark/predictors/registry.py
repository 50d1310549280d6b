"""The models by name. Each is imported when it is first asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from ctq_spark.errors import UserError

if TYPE_CHECKING:
    from ctq_spark.predictors.base import Predictor

NAMES = (
    "blend",
    "popular",
    "markov",
    "markov-grouped",
    "multistep",
    "higher-order",
    "mixture",
    "interest-rules",
    "hmm",
    "continuous-time",
    "referrer",
    "pagerank",
    "relational",
    "ctqhmm",
    "ctqhmm-viterbi",
)

UPDATABLE = ("blend", "markov", "popular")
"""Those that a night can update: they need no sample, no refitted HMM, and only counts that state their half-lives."""
PROBABILISTIC = frozenset(NAMES) - {"multistep", "interest-rules"}
"""The models whose score for a next click is its probability, whatever their settings."""


def predictor_class(name: str) -> "type[Predictor]":
    """The class of a model: `higher-order` is `HigherOrder` in `higher_order.py`."""
    if name not in NAMES:
        raise UserError(f"There is no model called {name!r}. Choose from: {', '.join(NAMES)}.")
    module = "blend.model" if name == "blend" else name.replace("-", "_")
    return getattr(import_module(f"ctq_spark.predictors.{module}"), name.title().replace("-", ""))
