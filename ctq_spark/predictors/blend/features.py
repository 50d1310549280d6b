"""The evidence that the ranker sees about a candidate, and its built-in worth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctq_spark.predictors.blend.settings import BlendSettings
from ctq_spark.predictors.reasons import Reason


class Feature(NamedTuple):
    """A number of at least zero, which the ranker sees as `log(1 + scale * value)`."""

    name: str
    scale: float
    click: float | None
    """Its built-in weight for the next click, or None if it is not used there."""
    visit: float | None
    """The same for the next visit."""
    reason: Reason | None = None
    """What may be said of a page when this is above zero."""
    needs: str = ""
    """The setting that switches it on."""


R = Reason
FEATURES = (
    # Traits of the candidate, in the order of `pages.describe`.
    Feature("views_slow", 1e5, 0, 0, R.POPULAR),
    Feature("views_days", 1e5, 0, 0, R.POPULAR),
    Feature("views_hours", 1e5, 0, 0, R.TRENDING),
    Feature("views_hour", 3e4, 0, 0, R.TRENDING),
    Feature("views_minutes", 1e4, 0, 0, R.TRENDING),
    Feature("starts", 10, 0, 0),
    Feature("goes_on", 10, 0, 0),
    Feature("returned_to", 20, 0, None),
    Feature("turns_back", 20, 0, None),
    Feature("later_visits", 10, 0, 0),
    Feature("usual_stay", 1, 0, 0, needs="dwell"),
    Feature("age", 1, 0, 0),
    Feature("starts_hour", 3e3, 0, 0, R.STARTS_VISITS),
    Feature("views", 1, 0, 0),
    Feature("alive", 30, 0, 0),
    Feature("outlook", 3e4, 0.3, 1.0, R.POPULAR),
    # Shares of a row of counts. The columns of one lookup stand together, in the table's order.
    Feature("follows", 300, 0.3, None, R.FOLLOWS),
    Feature("follows_day", 300, 0.2, None, R.FOLLOWS),
    Feature("follows_hours", 300, 0.2, None, R.FOLLOWS),
    Feature("follows_onward", 300, 0.1, None, R.FOLLOWS),
    Feature("follows_stayed", 300, 0, None, R.FOLLOWS, "dwell"),
    Feature("near", 300, 0.3, None, R.VIEWED_WITH),
    Feature("near_hours", 300, 0.1, None, R.VIEWED_WITH),
    Feature("ahead", 300, 0, None, R.VIEWED_WITH),
    Feature("behind", 300, 0, None, R.VIEWED_WITH),
    Feature("path2", 100, 0.5, None, R.FOLLOWS_PATH),
    Feature("path2_hours", 100, 0, None, R.FOLLOWS_PATH),
    Feature("path3", 100, 0.3, None, R.FOLLOWS_PATH),
    Feature("section_page", 1e3, 0.05, None, R.SAME_SECTION),
    Feature("section_page_hours", 1e3, 0.05, None, R.SAME_SECTION),
    Feature("section_section", 300, 0, None),
    Feature("pace_follows", 300, 0, None, R.FOLLOWS, "dwell"),
    Feature("sibling", 300, 0.05, None, R.VIEWED_WITH),
    Feature("parent_follows", 300, 0.05, None, R.VIEWED_WITH),
    Feature("earlier_near", 500, 0.2, None, R.VIEWED_WITH),
    Feature("earlier_near_hours", 500, 0.02, None, R.VIEWED_WITH),
    Feature("stayed_near", 500, 0, None, R.VIEWED_WITH, "dwell"),
    Feature("two_steps", 1e3, 0.1, None, R.TWO_STEPS),
    Feature("namesake_near", 500, 0.03, None, R.NEAR_NAMESAKE),
    Feature("past_near", 500, 0.02, 0.1, R.VIEWED_WITH),
    Feature("past_near_hours", 500, 0, 0.1, R.VIEWED_WITH),
    Feature("next_visit", 300, None, 0.1, R.NEXT_VISIT),
    Feature("next_visit_hours", 300, None, 0.1, R.NEXT_VISIT),
    # The visitor's own views.
    Feature("seen", 10, 0.06, None, R.SEEN_THIS_VISIT),
    Feature("seen_times", 2, 0.003, None, R.SEEN_THIS_VISIT),
    Feature("seen_last", 2, 0, None, R.SEEN_THIS_VISIT),
    Feature("seen_first", 2, 0, None, R.SEEN_THIS_VISIT),
    Feature("seen_stay", 0.2, 0, None, needs="dwell"),
    Feature("seen_interest", 2, 0, None, needs="dwell"),
    Feature("back", 10, 0.03, None, R.SEEN_THIS_VISIT),
    Feature("parent", 2, 0, None, R.SEEN_THIS_VISIT),
    Feature("went_to", 5, 0, None, R.SEEN_THIS_VISIT),
    Feature("came_from", 5, 0, None, R.SEEN_THIS_VISIT),
    Feature("past", 30, 0.02, 0.2, R.SEEN_BEFORE),
    Feature("past_times", 2, 0.001, 0.002, R.SEEN_BEFORE),
    Feature("past_starts", 5, None, 0.05, R.SEEN_BEFORE),
    Feature("past_end", 2, None, 0, R.SEEN_BEFORE),
    Feature("past_stay", 0.1, 0, 0, needs="dwell"),
    Feature("past_went_to", 5, 0.02, None, R.SEEN_BEFORE),
    # Likeness to the visitor's pages.
    Feature("name_near", 30, 0.01, None, R.SIMILAR_NAME),
    Feature("name_after", 10, 0, None, R.SIMILAR_NAME),
    Feature("name_step", 10, 0, None),
    Feature("name_shared", 0.3, 0, None),
    Feature("name_rest", 0.5, 0, None),
    Feature("name_left", 0.5, 0, None),
    Feature("name_earlier", 30, 0.003, None),
    Feature("same_section", 2, 0, None),
    Feature("session_section", 10, 0, None),
    Feature("past_section", 20, 0, 0),
    # How many times likelier the page is for this visitor than for anyone: 1 says nothing.
    Feature("cluster_follows", 5, 0, None, R.CLUSTER, "clusters"),
    Feature("cluster_page", 5, 0, 0, R.CLUSTER, "clusters"),
    Feature("interest", 5, 0, None, R.INTEREST, "clusters"),
    Feature("lasting_interest", 5, 0, 0, R.INTEREST, "clusters"),
)
NAMES = [feature.name for feature in FEATURES]
F = NamedTuple("F", [(name, int) for name in NAMES])(*range(len(NAMES)))  # type: ignore[misc,operator]
"""Each feature's number, by name, in a form that kernels read as constants."""
TRAITS = F.follows
TRAIT_SCALES = np.array([feature.scale for feature in FEATURES[:TRAITS]], np.float32)

CIRCUMSTANCES = ["length", "single", "repeats", "turned_back", "turns", "depth", "follows_total", "follows_hours_total", "path2_total", "path3_total", "past_views", "past_visits", "absence", "last_visit_length", "stay", "interest", "mean_stay", "stay_known"]
C = NamedTuple("C", [(name, int) for name in CIRCUMSTANCES])(*range(len(CIRCUMSTANCES)))  # type: ignore[misc,operator]
"""What is known of the context as a whole. The traits of the present page follow these."""

DROP: set = set()


@dataclass(frozen=True)
class Layout:
    """The features that one kind of question uses."""

    columns: np.ndarray
    """int64 [all features]: each one's column, or -1."""
    scales: np.ndarray
    """float32 [columns]"""
    weights: np.ndarray
    """float32 [columns]: the built-in mixture."""
    reasons: np.ndarray
    """int8 [columns], -1 for none."""
    candidates: int

    @staticmethod
    def of(kind: str, settings: BlendSettings, candidates: int) -> "Layout":
        used = [
            feature
            for feature in FEATURES
            if getattr(feature, kind) is not None
            and (not feature.needs or getattr(settings, feature.needs))
            and feature.name not in DROP
        ]
        return Layout(
            np.array([used.index(feature) if feature in used else -1 for feature in FEATURES]),
            np.array([feature.scale for feature in used], np.float32),
            np.array([getattr(feature, kind) for feature in used], np.float32),
            np.array([-1 if feature.reason is None else feature.reason for feature in used], np.int8),
            candidates,
        )
