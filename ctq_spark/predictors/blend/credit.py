"""Which reason an item gets: of those that are true of it, the one whose evidence adds most to its score."""

from dataclasses import dataclass

import numpy as np

from ctq_spark.predictors.blend.features import FEATURES, F, Layout
from ctq_spark.predictors.reasons import Reason


@dataclass(frozen=True)
class Credit:
    """A layout's features, grouped by reason. Everything that is said of the page alone is the group POPULAR."""

    layout: Layout
    reasons: np.ndarray
    """int8 [groups]"""
    members: np.ndarray
    """float32 [columns, groups]"""
    proofs: np.ndarray
    """float32 [columns, groups]: the members that make the reason true."""
    neutral: np.ndarray
    """float32 [columns]: the value that says nothing."""
    relative: np.ndarray
    """bool [columns]: features that every page has, which count by how far they are from the other candidates'."""

    @staticmethod
    def of(layout: Layout) -> "Credit":
        features = [FEATURES[number] for number in layout.features]
        reasons, groups = np.unique([feature.reason for feature in features], return_inverse=True)
        members = np.eye(len(reasons), dtype=np.float32)[groups]
        proves = np.array([feature.proves for feature in features])
        neutral = (layout.features >= F.cluster_follows).astype(np.float32)
        relative = ~proves | (reasons[groups] == Reason.POPULAR)
        return Credit(layout, reasons.astype(np.int8), members, members * proves[:, None], neutral, relative)

    def shares(self, values: np.ndarray, inputs: np.ndarray, usual: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """[contexts, items, groups]: what each group adds to the log score, as slope times input.

        `usual` [contexts, 1, columns] is the mean input of the candidates. The built-in score is itself an input: its
        outlook term goes to POPULAR, and the rest is shared out as it was summed.
        """
        layout, column = self.layout, self.layout.columns[F.outlook]
        effects = inputs - np.where(self.relative, usual, np.log1p(self.neutral * layout.scales))
        outlook, others = layout.built_in(values)
        gained, slope = np.log1p(others / outlook), slopes[..., column] + 1
        effects[..., column] -= gained
        effects *= slopes
        effects[..., column] += inputs[..., column] - usual[..., column] - gained
        terms = values @ (self.members * layout.weights[:, None])
        scale = slope * gained * values[..., layout.columns[F.alive]] / (others + 1e-30)
        return effects @ self.members + terms * scale[..., None]

    def best(self, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """int8 [contexts, items]. POPULAR is always open, since `pages.standings` words it to fit the page."""
        true = (values > self.neutral).astype(np.float32) @ self.proofs > 0
        return self.reasons[np.where(true, shares, -np.inf).argmax(axis=-1)]
