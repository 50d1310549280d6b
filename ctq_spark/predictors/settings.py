"""The settings of every model: the `predictors` section."""

from typing import Literal

from pydantic import Field

from ctq_spark.predictors.blend.settings import BlendSettings
from ctq_spark.section import Section


class MarkovSettings(Section):
    """The first-order chain, which `multistep` and `continuous-time` also use."""

    prior: float = Field(1.0, ge=0)
    """The weight, in clicks, of a Dirichlet prior centred on popularity; 0 gives maximum likelihood."""


class MarkovGroupedSettings(Section):
    """The chain over groups of pages."""

    by: Literal["directory", "category", "transitions"] = "directory"
    """What the pages of a group share. A page with no category is grouped by its directory."""
    similarity: float = Field(0.7, gt=0, le=1)
    """With `transitions`: how alike (Bhattacharyya coefficient) two pages' next clicks must be to merge."""


class MultistepSettings(Section):
    """The last few pages, each through its power of the transition matrix."""

    steps: int = Field(3, ge=1, le=10)
    """How many of the last pages count."""
    decay: float = Field(0.4, gt=0, le=1)
    """The weight of a page relative to the one after it."""
    combine: Literal["sum", "max"] = "sum"
    """Whether a page gets the weighted sum of its probabilities or the largest of them."""
    beam: int = Field(50, ge=1, le=10_000)
    """How many of the likeliest pages are kept from each higher power of the matrix."""


class HigherOrderSettings(Section):
    """Chains whose state is the last few pages."""

    order: int = Field(3, ge=1, le=8)
    """The longest path, in pages."""
    combine: Literal["interpolate", "longest", "vote"] = "interpolate"
    """Variable order, the longest path that is known (all-Kth-order), or a vote weighted by held-out accuracy."""
    smoothing: float = Field(3.0, gt=0)
    """With `interpolate`: the weight, in clicks for each distinct next page, that a path gives the shorter one."""
    min_support: int = Field(2, ge=1)
    """Paths of two or more pages that were followed fewer times than this are pruned."""
    min_confidence: float = Field(0.0, ge=0, le=1)
    """After a path of two or more pages, next pages with a lower probability than this are pruned."""
    prune_errors: bool = False
    """Prune paths that predict held-out clicks worse than the path one page shorter."""


class MixtureSettings(Section):
    """A mixture of first-order chains."""

    method: Literal["em", "merge"] = "em"
    """Fit by expectation-maximisation, or by merging visitors' chains while the posterior rises."""
    chains: int = Field(4, ge=1, le=32)
    """With `em`: the number of chains."""
    prior: float = Field(20.0, gt=0)
    """The weight, in clicks, that pulls each row of a chain toward the whole site's."""
    merge_visitors: int = Field(200, ge=2, le=500)
    """With `merge`: how many visitors are merged. The others then join the likeliest chain."""


class InterestRulesSettings(Section):
    """Rules from a path to the concepts that pages carry."""

    concepts: Literal["interest", "category", "directory"] = "interest"
    """A page's concept: its likeliest interest in the site HMM, its category, or its directory."""
    length: int = Field(3, ge=1, le=10)
    """The longest path in a rule, in pages."""
    threshold: float = Field(0.001, ge=0, le=1)
    """The least confidence of a rule. A path with no such rule is shortened."""


class ContinuousTimeSettings(Section):
    """The chain with a leaving rate for each page."""

    rates: Literal["mean", "survival"] = "mean"
    """One over the mean dwell, or the average rate implied by the share of visitors gone at each time."""


class ReferrerSettings(Section):
    """Predictions from the page that led to the present one."""

    use: Literal["combined", "space", "linked"] = "combined"
    """The referrer alone (space), it and the present page (linked), or both with the first and second orders."""


class PagerankSettings(Section):
    """The chain with PageRank as its prior."""

    links: str | None = None
    """A CSV file of the site's links, with the columns `page` and `next_page`. By default, the clicks seen."""
    damping: float = Field(0.85, gt=0, le=0.95)
    """The probability of following a link rather than jumping."""
    prior: float = Field(5.0, gt=0)
    """The weight of the prior, in clicks."""


class RelationalSettings(Section):
    """The chain shrunk toward each page's ancestors."""

    depth: int = Field(3, ge=1, le=6)
    """How many ancestors of a page count, in the URL tree and in the category tree."""


class PredictorSettings(Section):
    """What the models share, and a section for each."""

    half_life_days: float = Field(7.0, ge=0)
    """A view counts half as much in popularity and in the chains after this many days; 0 turns decay off."""
    blend: BlendSettings = BlendSettings()
    """The default model."""
    markov: MarkovSettings = MarkovSettings()
    """The `markov` model."""
    markov_grouped: MarkovGroupedSettings = MarkovGroupedSettings()
    """The `markov-grouped` model."""
    multistep: MultistepSettings = MultistepSettings()
    """The `multistep` model."""
    higher_order: HigherOrderSettings = HigherOrderSettings()
    """The `higher-order` model."""
    mixture: MixtureSettings = MixtureSettings()
    """The `mixture` model."""
    interest_rules: InterestRulesSettings = InterestRulesSettings()
    """The `interest-rules` model."""
    continuous_time: ContinuousTimeSettings = ContinuousTimeSettings()
    """The `continuous-time` model."""
    referrer: ReferrerSettings = ReferrerSettings()
    """The `referrer` model."""
    pagerank: PagerankSettings = PagerankSettings()
    """The `pagerank` model."""
    relational: RelationalSettings = RelationalSettings()
    """The `relational` model."""
