"""One HMM for each visitor, and the share of time that it spends in each interest."""

import numpy as np

from ctq_spark.core.dwell import MISSING, MOMENT_PRIOR, denoise
from ctq_spark.core.jit import vector_kernel
from ctq_spark.core.recurrences import WIDTH, Chains, Counts, Views, backward, forward, no_counts, trellis_for
from ctq_spark.core.site_model import SiteModel, normalised

START_PRIOR = 1.0
"""The site's starts count as this many sessions."""
MOVE_PRIOR = 2.0
"""Each row of the site's transitions counts as this many clicks."""
SMALLEST_SHARE = 1e-12
"""Keeps rounding from leaving a share that has no logarithm."""


def time_shares(starts: np.ndarray, transitions: np.ndarray, dwell: np.ndarray, ending: float) -> np.ndarray:
    """[..., interests]: the stationary distribution [7-8] of chains that restart at the rate `ending`."""
    flow = np.eye(starts.shape[-1]) - (1 - ending) * transitions
    return normalised(np.linalg.solve(flow.swapaxes(-1, -2), starts[..., None])[..., 0] * dwell)


def visitor_shares(site: SiteModel, views: Views, iterations: int) -> np.ndarray:
    """float32 [visitors, interests]: `time_shares` of each visitor's HMM after Baum-Welch from the site's."""
    visits = np.ascontiguousarray(np.linalg.inv(np.eye(site.n_interests) - (1 - site.ending) * site.transitions))
    own = site.chains._replace(starts=site.starts[None].copy(), transitions=site.transitions[None].copy())
    shares = np.empty((views.n_visitors, site.n_interests), np.float32)
    _fit_each(
        views,
        own,
        no_counts(1, site.n_interests, 0),
        trellis_for(views),
        iterations,
        (site.starts, site.transitions, site.moments, site.dwell),
        (1 - site.ending, visits, site.starts @ visits),
        shares,
    )
    return shares


@vector_kernel
def _fit_each(
    views: Views,
    own: Chains,
    counts: Counts,
    trellis: np.ndarray,
    iterations: int,
    site: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    restarting: tuple[float, np.ndarray, np.ndarray],
    shares: np.ndarray,
) -> None:
    """A visitor's chain differs from the site's only in the rows of the few interests that their pages touch.

    So its expected visits follow from the site's, `visits = inverse(I - staying * transitions)`, by a linear system
    the size of those interests (the Woodbury identity).
    """
    site_starts, site_moves, moments, site_dwell = site
    staying, visits, site_visits = restarting
    starts, moves, support, emissions = own.starts, own.transitions, own.support, own.shared
    _, started, moved, stays, seconds, _, _ = counts
    # A literal zero would have numba compile the recurrences a second time.
    n, model = len(site_starts), len(starts) - 1
    touched, touched_by = np.empty(n, np.uint8), np.full(n, -1)
    kept, source, time = np.empty(n), np.empty(n), np.empty(n)
    change, local, system = np.empty((n, n)), np.empty((n, n)), np.empty((n, n + 1))
    for visitor in range(len(shares)):
        first, stop = views.offsets[visitor], views.offsets[visitor + 1]
        m = 0
        for view in range(first, stop):
            for slot in range(WIDTH):
                i = support[views.pages[view], slot]
                if touched_by[i] != visitor and emissions[views.pages[view], slot] > 0:
                    touched_by[i], touched[m] = visitor, i
                    m += 1

        # Baum-Welch. The first round finds no counts, and so sets the site's parameters.
        for iteration in range(iterations):
            sessions = START_PRIOR
            for a in range(m):
                sessions += started[0, touched[a]] if iteration else 0.0
            for a in range(m):
                i, clicks = touched[a], MOVE_PRIOR
                if iteration == 0:
                    started[0, i] = 0
                    for b in range(m):
                        moved[0, i, touched[b]] = 0
                for b in range(m):
                    clicks += moved[0, i, touched[b]]
                for b in range(m):
                    j = touched[b]
                    moves[0, i, j] = (moved[0, i, j] + MOVE_PRIOR * site_moves[i, j]) / clicks
                    moved[0, i, j] = 0
                starts[0, i] = (started[0, i] + START_PRIOR * site_starts[i]) / sessions
                started[0, i] = seconds[0, i, 0] = seconds[0, i, 1] = 0
                for stay in range(MISSING):
                    stays[0, i, stay] = 0
            forward(views, first, stop, own, model, trellis)
            backward(views, first, stop, own, model, trellis, 1.0, counts)

        # With x the visits to the touched interests, all visits are START_PRIOR * site_visits + source @ visits,
        # where source = started + x @ change, and those to a touched interest come out scaled by `kept`.
        for a in range(m):
            i, clicks = touched[a], MOVE_PRIOR
            for b in range(m):
                clicks += moved[0, i, touched[b]]
                local[b, a] = visits[i, touched[b]]
            for b in range(m):
                change[a, b] = staying * moved[0, i, touched[b]] / clicks
            kept[a], source[a] = MOVE_PRIOR / clicks, started[0, i]
            change[a, a] -= 1 - kept[a]
        for b in range(m):
            total = START_PRIOR * site_visits[touched[b]]
            for a in range(m):
                total += source[a] * local[b, a]
                product = 0.0
                for c in range(m):
                    product += change[a, c] * local[b, c]
                system[b, a] = -product
            system[b, b] += kept[b]
            system[b, m] = total
        # Every leading minor is a ratio of determinants of restarting chains, so elimination needs no pivoting.
        for a in range(m):
            for b in range(a + 1, m):
                factor = system[b, a] / system[a, a]
                for column in range(np.uint64(a + 1), np.uint64(m + 1)):
                    system[b, column] -= factor * system[a, column]
        for a in range(m - 1, -1, -1):
            for b in range(a + 1, m):
                system[a, m] -= system[a, b] * system[b, m]
            system[a, m] /= system[a, a]
            for b in range(m):
                source[b] += system[a, m] * change[a, b]

        for state in range(n):
            time[state] = START_PRIOR * site_visits[state]
        for a in range(m):
            i, weight = touched[a], source[a]
            for state in range(n):
                time[state] += weight * visits[i, state]
        for state in range(n):
            time[state] *= site_dwell[state]
        for a in range(m):
            i, timed = touched[a], MOMENT_PRIOR
            for stay in range(MISSING):
                timed += stays[0, i, stay]
            mean = (seconds[0, i, 0] + MOMENT_PRIOR * moments[i, 0]) / timed
            square = (seconds[0, i, 1] + MOMENT_PRIOR * moments[i, 1]) / timed
            time[i] = system[a, m] * denoise(mean, square)
        total = 0.0
        for state in range(n):
            total += time[state]
        for state in range(n):
            shares[visitor, state] = max(time[state] / total, SMALLEST_SHARE)
