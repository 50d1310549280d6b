"""The paper's figures 3-4: real dwell against exponential plus chi-square, and which dwell term serves the mixture.

usage: python -m benchmarks.dwell VIEWS.csv[.gz] ...    (columns visitor, time, page)
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import minimize

from ctq_spark.core.clusters import estimated, mixture_counts, priors
from ctq_spark.core.dwell import EDGES, MISSING
from ctq_spark.core.histories import NO_DWELL
from ctq_spark.core.recurrences import views_of
from ctq_spark.core.site_model import normalised
from tests.core.local import fit_locally
from tests.predictors.local import read_histories

# Logs have whole seconds, so a bin's edge lies between two of them.
CUTS = np.array([2, 5, 10, 20, 60, 180, 600]) - 0.5
QUANTILES = (np.arange(2000) + 0.5) / 2000


def in_bins(cumulative):
    return np.maximum(np.diff(cumulative, prepend=0, append=1), 1e-12)


def exponential(cuts, mean):
    return in_bins(stats.expon.cdf(cuts, scale=mean))


def log_normal(cuts, median, spread):
    return in_bins(stats.lognorm.cdf(cuts, spread, scale=median))


def with_noise(cuts, mean, degrees):
    return in_bins(stats.expon.cdf(cuts[:, None] - stats.chi2.ppf(QUANTILES, degrees), scale=mean).mean(1))


def distribution(dwell):
    """The share of dwell in each range: observed, and by each family's likeliest parameters."""
    observed = normalised(np.bincount(np.searchsorted(CUTS, dwell), minlength=len(CUTS) + 1))
    rows = {"observed": observed}
    for name, family, start in (
        ("exponential", exponential, [60]),
        ("exponential + chi-square", with_noise, [60, 2]),
        ("log-normal", log_normal, [20, 1]),
    ):
        loss = lambda logs, family=family: -observed @ np.log(family(CUTS, *np.exp(logs)))  # noqa: E731
        best = np.exp(minimize(loss, np.log(start), method="Nelder-Mead", bounds=[(-5, 10)] * len(start)).x)
        rows[f"{name} {best.round(2)}"] = family(CUTS, *best)
    table = pd.DataFrame(rows, [f"<{cut + 0.5:.0f} s" for cut in CUTS] + ["longer"]).T
    return table.assign(KL=[stats.entropy(observed, row) for row in rows.values()])


def held_out_gains(segments, fitting, held_out):
    """Log-likelihood a held-out dwell, over the exponential term's, with the mixture refitted under each term."""
    site, scores = segments.site, {}
    means, spreads = np.geomspace(1, 1000, 60), np.linspace(0.3, 3, 28)
    families = {
        "exponential": np.array([exponential(EDGES - 0.5, mean) for mean in means]),
        "log-normal": np.array([log_normal(EDGES - 0.5, mean, spread) for mean in means for spread in spreads]),
        "binned": None,
    }
    for name, members in families.items():
        clusters = segments.clusters
        for _ in range(5):
            counts, _ = mixture_counts(site, clusters, fitting, clusters.emissions.shape[1])
            clusters = estimated(site, counts)
            if members is not None:
                seen = counts.stays[..., :MISSING] + priors(site)[2]
                clusters.stays[..., :MISSING] = members[(seen @ np.log(members).T).argmax(-1)]
        scores[name] = mixture_counts(site, clusters, held_out)[0].log_likelihood[0] / (held_out.bins < MISSING).sum()
    return {name: round(float(score - scores["exponential"]), 3) for name, score in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    for path in parser.parse_args().paths:
        histories, vocabulary, _ = read_histories(path)
        dwell = histories.dwell[histories.dwell != NO_DWELL].astype(float)
        print(
            f"\n{path}: {len(dwell):,} dwells, median {np.median(dwell):.0f} s, "
            f"mean {dwell.mean():.0f} s, standard deviation {dwell.std():.0f} s"
        )
        print(distribution(dwell).round(3).to_string())
        order = np.random.default_rng(0).permutation(histories.n_visitors)
        held_out, fitting = (histories.take(part) for part in np.split(order, [len(order) // 5]))
        segments = fit_locally(fitting, vocabulary)
        print(f"the constraint decides {segments.dwell_constrained:.0%} of the clusters' de-noised means")
        views = (views_of(part, segments.site.idle_seconds) for part in (fitting, held_out))
        print("held-out log-likelihood a dwell:", held_out_gains(segments, *views))


if __name__ == "__main__":
    main()
