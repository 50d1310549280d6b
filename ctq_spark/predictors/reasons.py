"""Why a page is in a list, in words that a person can read."""

from enum import IntEnum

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


def explain(site: Site, reason: int, subject: int) -> str:
    """The sentence for one item. A page that too few visitors have viewed is not named."""
    wording = WORDING[Reason(reason)]
    if "{interest}" in wording:
        return wording.format(interest=site.segments.interest_labels[subject])
    if "{page}" in wording:
        nameable = subject >= 0 and site.vocabulary.public[subject]
        return wording.format(page=site.vocabulary.names[subject].as_py() if nameable else "one of the visitor's pages")
    return wording
