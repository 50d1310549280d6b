"""Why a page is in a list, in words that a person can read."""

import re
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.predictors.base import Site


class Reason(IntEnum):
    POPULAR = 0
    FOLLOWS = 1
    FOLLOWS_PATH = 2
    VIEWED_WITH = 3
    SAME_SECTION = 4
    SEEN_THIS_VISIT = 5
    SEEN_BEFORE = 6
    INTEREST = 7
    CLUSTER = 8
    TRENDING = 9
    FROM_REFERRER = 10
    STARTS_VISITS = 11
    TWO_STEPS = 12
    SIMILAR_NAME = 13
    OWN_SECTION = 14
    NEXT_VISIT = 15
    OUTLOOK = 16


WORDING = {
    Reason.POPULAR: "popular on the site",
    Reason.FOLLOWS: "often follows {page}",
    Reason.FOLLOWS_PATH: "often follows this path to {page}",
    Reason.VIEWED_WITH: "often viewed in the same visit as {page}",
    Reason.SAME_SECTION: "often follows pages like {page}",
    Reason.SEEN_THIS_VISIT: "viewed earlier in this visit",
    Reason.SEEN_BEFORE: "viewed on an earlier visit",
    Reason.INTEREST: "fits an interest in {interest}",
    Reason.CLUSTER: "popular with similar visitors",
    Reason.TRENDING: "popular right now",
    Reason.FROM_REFERRER: "often viewed by visitors who came from {page}",
    Reason.STARTS_VISITS: "often starts a visit",
    Reason.TWO_STEPS: "often viewed with pages that go with {page}",
    Reason.SIMILAR_NAME: "is near {page} in address order",
    Reason.OWN_SECTION: "in a section that the visitor has viewed",
    Reason.NEXT_VISIT: "often viewed on the visit after {page}",
    Reason.OUTLOOK: "expected to be viewed, from its traffic so far",
}
UNNAMED = "one of the visitor's pages"
NOTHING = pa.scalar("")


class Explainer:
    """The sentences for a site's items. A page that too few visitors have viewed is not named."""

    def __init__(self, site: Site) -> None:
        names, labels = site.vocabulary.names, site.segments.interest_labels
        pages = pc.if_else(site.vocabulary.public, names, UNNAMED)
        self._subjects = pa.concat_arrays([pa.array(["", *labels, UNNAMED]), pages])
        parts = (re.split(r"\{(\w+)\}|$", WORDING[reason], maxsplit=1) for reason in sorted(Reason))
        leads, kinds, ends = zip(*parts, strict=True)
        self._leads, self._ends = pa.array(leads), pa.array(ends)
        self._firsts = np.array([{None: 0, "interest": 1, "page": len(labels) + 2}[kind] for kind in kinds])

    def __call__(self, reasons: np.ndarray, subjects: np.ndarray) -> pa.StringArray:
        firsts, wordings = self._firsts[reasons], pa.array(reasons)
        named = self._subjects.take(firsts + subjects * (firsts > 0))
        return pc.binary_join_element_wise(self._leads.take(wordings), named, self._ends.take(wordings), NOTHING)
