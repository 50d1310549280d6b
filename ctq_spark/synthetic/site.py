"""An invented shop: its pages, and the true HMM of each cluster of its visitors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ctq_spark.core.ragged import offsets_of, owners, places

GOODS = {
    "shoes": "boots sneakers sandals loafers slippers",
    "camping": "tent stove lantern hammock sleeping-bag",
    "kitchen": "kettle skillet knife-set teapot grater",
    "garden": "planter shears hose trellis spade",
    "audio": "headphones speaker turntable earbuds radio",
    "toys": "puzzle kite train-set blocks robot",
    "cycling": "helmet saddle pannier pump bell",
    "bedding": "duvet pillow blanket quilt sheets",
    "coats": "parka raincoat gilet anorak blazer",
    "lighting": "desk-lamp pendant sconce spotlight dimmer",
    "pets": "collar basket feeder harness scratcher",
    "office": "notebook stapler planner chair desk",
    "bags": "backpack tote satchel holdall suitcase",
    "fitness": "dumbbells yoga-mat kettlebell bench rower",
    "tools": "drill chisel wrench clamp sander",
    "bath": "towel robe mirror soap-dish scales",
}
STYLES = ("classic", "compact", "alpine", "everyday", "premium", "coastal", "vintage", "urban", "nordic", "eco")

# The share of an interest's views that go to any page of the site, which is what keeps the interests hidden.
STRAY = 0.05
# The chance of a page's first, second and third link, once a link is followed.
LINK_WEIGHTS = np.array([0.6, 0.25, 0.15])


def scatter(numbers: np.ndarray) -> np.ndarray:
    """A fixed number in [0, 1) for each integer, as if drawn at random (the SplitMix64 finaliser)."""
    mixed = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2.0**53


def choose(chances: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The outcome that each uniform draw selects."""
    return np.searchsorted(np.cumsum(chances)[:-1], draws, side="right")


def choose_in_rows(chances: np.ndarray, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The outcome that each uniform draw selects in its own row of a table of distributions."""
    width = chances.shape[-1]
    return np.clip(choose(chances.ravel(), rows + draws) - rows * width, 0, width - 1)


@dataclass(frozen=True)
class Site:
    """Each interest has a section of the site, whose pages are numbered together, most popular first."""

    names: pa.StringArray
    """[pages]"""
    sections: tuple[str, ...]
    """[interests]"""
    section_offsets: np.ndarray
    """[interests + 1]: where each section begins among the pages."""
    popularity: np.ndarray
    """[pages]: a page's share of its section's views."""
    weights: np.ndarray
    """[clusters], largest first."""
    starts: np.ndarray
    """[clusters, interests]"""
    transitions: np.ndarray
    """[clusters, interests, interests]"""
    mean_dwell: np.ndarray
    """[clusters, interests]: seconds. Dwell is exponential."""
    links: float
    """The chance that a click follows one of the page's few links into the next interest. At 0 this is a plain HMM."""

    @cached_property
    def page_sections(self) -> np.ndarray:
        """[pages]: the interest whose section holds each page."""
        return owners(self.section_offsets)

    @cached_property
    def _page_edges(self) -> np.ndarray:
        return np.cumsum(self.popularity)[:-1]

    def emit(self, interests: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The page that each uniform draw selects from its interest's emissions."""
        stray = draws / STRAY * len(self.sections)
        own = interests + (draws - STRAY) / (1 - STRAY)
        return np.searchsorted(self._page_edges, np.where(draws < STRAY, stray, own), side="right")

    def emission_chances(self, pages: np.ndarray) -> np.ndarray:
        """[len(pages), interests]: the chance of each page under each interest, when no link is followed."""
        own = self.page_sections[pages, None] == np.arange(len(self.sections))
        return self.popularity[pages, None] * (own * (1 - STRAY) + STRAY / len(self.sections))

    def link(self, pages: np.ndarray, interests: np.ndarray, slots: np.ndarray | int) -> np.ndarray:
        """Where each page's link of this number leads a visitor with this interest."""
        return self.emit(interests, scatter((pages * len(self.sections) + interests) * len(LINK_WEIGHTS) + slots))


def _section_pages(section: str, goods: list[str], count: int) -> list[str]:
    products = (
        f"/{section}/{STYLES[(rank + rank // len(STYLES)) % len(STYLES)]}-{goods[rank % len(goods)]}-{100 + rank}"
        for rank in range(1, count)
    )
    return [f"/{section}", *products]


def plant_site(pages: int = 80, interests: int = 8, clusters: int = 4, links: float = 0.0, seed: int = 0) -> Site:
    """A site whose clusters differ in where they start, where they go next and how long they stay."""
    if not 1 <= interests <= pages:
        raise ValueError(f"{pages} pages cannot be shared among {interests} interests")
    random = np.random.default_rng([seed, 0])
    departments = [list(GOODS)[interest % len(GOODS)] for interest in range(interests)]
    sections = tuple(
        name if interest < len(GOODS) else f"{name}-{interest // len(GOODS) + 1}"
        for interest, name in enumerate(departments)
    )
    sizes = pages // interests + (np.arange(interests) < pages % interests)
    offsets = offsets_of(sizes)
    names = [
        name
        for section, department, size in zip(sections, departments, sizes, strict=True)
        for name in _section_pages(section, GOODS[department].split(), size)
    ]
    zipf = 1 / (places(offsets) + 1.0)

    # Interests are dealt out as favourites, so that no two clusters are alike by chance.
    favourites = np.zeros((clusters, interests))
    deal = np.arange(max(clusters, interests))
    favourites[deal % clusters, random.permutation(interests)[deal % interests]] = 1
    tastes = 0.8 * favourites / favourites.sum(1, keepdims=True) + 0.2 / interests
    habits = random.dirichlet(np.full(interests, 2.4 / interests), (clusters, interests + 1))
    moves = 0.7 * tastes[:, None] + 0.3 * habits[:, 1:]
    weights = np.linspace(1.6, 1, clusters)
    pace = random.permutation(np.geomspace(18, 60, clusters))
    return Site(
        names=pa.array(names, pa.string()),
        sections=sections,
        section_offsets=offsets,
        popularity=zipf / np.repeat(np.add.reduceat(zipf, offsets[:-1]), sizes),
        weights=weights / weights.sum(),
        starts=0.85 * tastes + 0.15 * habits[:, 0],
        transitions=0.45 * np.eye(interests) + 0.55 * moves,
        mean_dwell=pace[:, None] * random.lognormal(0, 0.35, (clusters, interests)),
        links=links,
    )
