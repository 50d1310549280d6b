"""Forward, backward and Viterbi for HMMs in which a page belongs to at most WIDTH interests.

A step then costs WIDTH squared whatever the number of interests. Distributions over interests are held by *slot*:
slot `s` of a page is the interest `support[page, s]`.
"""

from typing import NamedTuple

import numpy as np

from ctq_spark.core.dwell import BINS, MISSING, binned
from ctq_spark.core.histories import Histories
from ctq_spark.core.jit import kernel, vector_kernel
from ctq_spark.core.ragged import offsets_of

WIDTH = 4


class Views(NamedTuple):
    """Histories as the kernels read them. A page outside the vocabulary says nothing, and is stepped over."""

    pages: np.ndarray
    """uint32 [views]"""
    opens: np.ndarray
    """bool [views]: the first of its session."""
    bins: np.ndarray
    """uint8 [views]: the dwell's bin, or MISSING."""
    dwell: np.ndarray
    """float32 [views]: capped seconds, and zero where missing."""
    offsets: np.ndarray
    """int64 [visitors + 1]"""

    @property
    def n_visitors(self) -> int:
        return len(self.offsets) - 1


def views_of(histories: Histories, idle_seconds: float) -> Views:
    known = histories.pages >= 0
    pages, dwell = histories.pages, histories.dwell
    sessions, offsets = histories.session_offsets, histories.view_offsets
    if not known.all():
        before = offsets_of(known)
        pages, dwell, sessions, offsets = pages[known], dwell[known], before[sessions], before[offsets]
    opens = np.zeros(len(pages) + 1, bool)
    opens[sessions] = True
    dwell = np.minimum(dwell, idle_seconds, dtype=np.float32)
    return Views(pages.astype(np.uint32), opens[:-1], binned(dwell), np.maximum(dwell, 0), offsets)


class Chains(NamedTuple):
    """One or more HMMs on one support."""

    starts: np.ndarray
    """float64 [models, interests]"""
    transitions: np.ndarray
    """float64 [models, interests, interests]"""
    stays: np.ndarray
    """float64 [models, interests, BINS + 1]: P(dwell bin | interest), and 1 for MISSING."""
    own: np.ndarray
    """float32 [models, head, WIDTH]: each model's emissions for the first pages."""
    shared: np.ndarray
    """float32 [pages, WIDTH]: the emissions of the other pages."""
    support: np.ndarray
    """uint8 [pages, WIDTH]"""


class Counts(NamedTuple):
    """What an E-step expects, for each model. Counts of different visitors add up."""

    visitors: np.ndarray
    """[models]"""
    starts: np.ndarray
    """[models, interests]"""
    transitions: np.ndarray
    """[models, interests, interests]"""
    stays: np.ndarray
    """[models, interests, BINS + 1]"""
    seconds: np.ndarray
    """[models, interests, 2]: sums of dwell and of its square."""
    emissions: np.ndarray
    """[models, pages counted, WIDTH]"""
    log_likelihood: np.ndarray
    """[1]"""

    @property
    def occupancy(self) -> np.ndarray:
        """[models, interests]: views."""
        return self.stays.sum(-1)

    @property
    def dwell_sums(self) -> np.ndarray:
        """[models, interests, 3]: sums of 1, dwell and its square over the views that have one."""
        return np.concatenate([self.stays[..., :MISSING].sum(-1, keepdims=True), self.seconds], -1)


@vector_kernel
def forward(views: Views, first: int, stop: int, chains: Chains, model: int, trellis: np.ndarray) -> float:
    """The log-likelihood of one visitor's views.

    Row `t` of `trellis` gets P(slot | views up to t), and then each slot's evidence over P(view t | earlier views).
    """
    pages, opens, bins = views.pages, views.opens, views.bins
    starts, moves, stays, own, shared, support = chains
    k = np.uint64(model)
    logged, product = 0.0, 1.0
    a0 = a1 = a2 = a3 = 0.0
    i0 = i1 = i2 = i3 = np.uint8(0)
    for step in range(stop - first):
        t, view = np.uint64(step), np.uint64(first + step)
        page, stay = pages[view], bins[view]
        j0, j1, j2, j3 = support[page, 0], support[page, 1], support[page, 2], support[page, 3]
        if page < own.shape[1]:
            b0, b1, b2, b3 = own[k, page, 0], own[k, page, 1], own[k, page, 2], own[k, page, 3]
        else:
            b0, b1, b2, b3 = shared[page, 0], shared[page, 1], shared[page, 2], shared[page, 3]
        e0, e1 = b0 * stays[k, j0, stay], b1 * stays[k, j1, stay]
        e2, e3 = b2 * stays[k, j2, stay], b3 * stays[k, j3, stay]
        if opens[view]:
            p0, p1, p2, p3 = starts[k, j0], starts[k, j1], starts[k, j2], starts[k, j3]
        else:
            p0 = a0 * moves[k, i0, j0] + a1 * moves[k, i1, j0] + a2 * moves[k, i2, j0] + a3 * moves[k, i3, j0]
            p1 = a0 * moves[k, i0, j1] + a1 * moves[k, i1, j1] + a2 * moves[k, i2, j1] + a3 * moves[k, i3, j1]
            p2 = a0 * moves[k, i0, j2] + a1 * moves[k, i1, j2] + a2 * moves[k, i2, j2] + a3 * moves[k, i3, j2]
            p3 = a0 * moves[k, i0, j3] + a1 * moves[k, i1, j3] + a2 * moves[k, i2, j3] + a3 * moves[k, i3, j3]
        chance = p0 * e0 + p1 * e1 + p2 * e2 + p3 * e3
        scale = 1 / chance
        e0, e1, e2, e3 = e0 * scale, e1 * scale, e2 * scale, e3 * scale
        a0, a1, a2, a3 = p0 * e0, p1 * e1, p2 * e2, p3 * e3
        trellis[t, 0], trellis[t, 1], trellis[t, 2], trellis[t, 3] = a0, a1, a2, a3
        trellis[t, 4], trellis[t, 5], trellis[t, 6], trellis[t, 7] = e0, e1, e2, e3
        i0, i1, i2, i3 = j0, j1, j2, j3
        # A logarithm costs as much as a step, so one is taken only when the product nears underflow.
        product *= chance
        if product < 1e-200:
            logged += np.log(product)
            product = 1.0
    return logged + np.log(product)


@vector_kernel
def backward(
    views: Views, first: int, stop: int, chains: Chains, model: int, trellis: np.ndarray, weight: float, counts: Counts
) -> None:
    """After `forward`, adds `weight` times the visitor's expected counts to those of the model."""
    pages, opens, bins, dwell = views.pages, views.opens, views.bins, views.dwell
    moves, support = chains.transitions, chains.support
    _, starts, transitions, stays, seconds, emissions, _ = counts
    k = np.uint64(model)
    closes = True
    n0 = n1 = n2 = n3 = 0.0
    j0 = j1 = j2 = j3 = np.uint8(0)
    for step in range(stop - first - 1, -1, -1):
        t, view = np.uint64(step), np.uint64(first + step)
        page, stay, stayed = pages[view], bins[view], np.float64(dwell[view])
        m0 = m1 = m2 = m3 = 0.0
        for slot in range(WIDTH):
            i, filtered, ahead = support[page, slot], trellis[t, slot], weight
            if not closes:
                x0, x1, x2, x3 = moves[k, i, j0] * n0, moves[k, i, j1] * n1, moves[k, i, j2] * n2, moves[k, i, j3] * n3
                ahead = x0 + x1 + x2 + x3
                transitions[k, i, j0] += filtered * x0
                transitions[k, i, j1] += filtered * x1
                transitions[k, i, j2] += filtered * x2
                transitions[k, i, j3] += filtered * x3
            smoothed = filtered * ahead
            stays[k, i, stay] += smoothed
            seconds[k, i, 0] += smoothed * stayed
            seconds[k, i, 1] += smoothed * stayed * stayed
            if page < emissions.shape[1]:
                emissions[k, page, slot] += smoothed
            if opens[view]:
                starts[k, i] += smoothed
            m0, m1, m2, m3 = m1, m2, m3, ahead * trellis[t, WIDTH + slot]
        n0, n1, n2, n3 = m0, m1, m2, m3
        j0, j1, j2, j3 = support[page, 0], support[page, 1], support[page, 2], support[page, 3]
        closes = opens[view]


def trellis_for(views: Views) -> np.ndarray:
    """Working space for the longest visitor."""
    return np.empty(((views.offsets[1:] - views.offsets[:-1]).max(initial=0), 2 * WIDTH))


def no_counts(models: int, interests: int, pages: int) -> Counts:
    shapes = (), (interests,), (interests, interests), (interests, BINS + 1), (interests, 2), (pages, WIDTH)
    return Counts._make([*(np.zeros((models, *shape)) for shape in shapes), np.zeros(1)])


@kernel
def _filter(views: Views, chains: Chains, trellis: np.ndarray, logs: np.ndarray, last: np.ndarray) -> None:
    for model in range(logs.shape[0]):
        for visitor in range(logs.shape[1]):
            first, stop = views.offsets[visitor], views.offsets[visitor + 1]
            if stop > first:
                logs[model, visitor] = forward(views, first, stop, chains, model, trellis)
                if len(last):
                    for slot in range(WIDTH):
                        last[visitor, slot, model] = trellis[stop - first - 1, slot]


def log_likelihoods(views: Views, chains: Chains) -> np.ndarray:
    """float64 [models, visitors]"""
    logs = np.zeros((len(chains.starts), views.n_visitors))
    _filter(views, chains, trellis_for(views), logs, np.zeros((0, WIDTH, len(logs)), np.float32))
    return logs


def filtered(views: Views, chains: Chains) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihoods, and float32 [visitors, WIDTH, models]: P(slot of the last view | all views), or zeros."""
    logs = np.zeros((len(chains.starts), views.n_visitors))
    last = np.zeros((views.n_visitors, WIDTH, len(logs)), np.float32)
    _filter(views, chains, trellis_for(views), logs, last)
    return logs, last


@kernel
def _expect(views: Views, chains: Chains, weights: np.ndarray, trellis: np.ndarray, counts: Counts) -> None:
    for model in range(weights.shape[0]):
        for visitor in range(weights.shape[1]):
            first, stop, weight = views.offsets[visitor], views.offsets[visitor + 1], weights[model, visitor]
            if weight > 0 and stop > first:
                counts.visitors[model] += weight
                counts.log_likelihood[0] += weight * forward(views, first, stop, chains, model, trellis)
                backward(views, first, stop, chains, model, trellis, weight, counts)


def expect(views: Views, chains: Chains, weights: np.ndarray, pages: int = 0) -> Counts:
    """The E-step, with each visitor weighted by `weights` [models, visitors]. It counts the first `pages` emissions."""
    counts = no_counts(len(weights), chains.starts.shape[1], pages)
    _expect(views, chains, np.ascontiguousarray(weights, np.float64), trellis_for(views), counts)
    return counts


@kernel
def viterbi(views: Views, chains: Chains, models: np.ndarray) -> np.ndarray:
    """uint8 [views]: the likeliest path of interests, for each visitor under their own one of `models`."""
    pages, opens, bins, _, offsets = views
    starts, moves, stays, own, shared, support = chains
    path = np.empty(len(pages), np.uint8)
    best = np.zeros((len(pages), WIDTH))
    came_from = np.zeros((len(pages), WIDTH), np.uint8)
    for visitor in range(len(models)):
        k = models[visitor]
        for view in range(offsets[visitor], offsets[visitor + 1]):
            page, total = pages[view], 0.0
            for slot in range(WIDTH):
                j = support[page, slot]
                reach = starts[k, j] if opens[view] else 0.0
                for earlier in range(0 if opens[view] else WIDTH):
                    way = best[view - 1, earlier] * moves[k, support[pages[view - 1], earlier], j]
                    if way > reach:
                        reach, came_from[view, slot] = way, earlier
                emission = own[k, page, slot] if page < own.shape[1] else shared[page, slot]
                best[view, slot] = reach * emission * stays[k, j, bins[view]]
                total += best[view, slot]
            for slot in range(WIDTH):
                best[view, slot] /= total
    chosen = 0
    for view in range(len(pages) - 1, -1, -1):
        if view + 1 == len(pages) or opens[view + 1]:
            for slot in range(WIDTH):
                if best[view, slot] > best[view, chosen]:
                    chosen = slot
        path[view] = support[pages[view], chosen]
        chosen = came_from[view, chosen]
    return path
