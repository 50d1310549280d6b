"""The paper's table 2 on planted clusters: the share of visitors in the right cluster, by views a visitor.

usage: python -m benchmarks.clustering [--visitors 100] [--views 4 6 9 12 17] [--clusters 4] [--draws 8]
"""

import argparse

import numpy as np
import pandas as pd

from ctq_spark.core.settings import SegmentSettings
from ctq_spark.predictors.mixture_fit import cluster_by_merging
from ctq_spark.synthetic import plant_histories
from tests.core.local import accuracy, fit_locally

METHODS = ("default", "paper", "mixture")
FIRST_SEED = 1000


def trial(visitors, views, clusters, methods, seed):
    planted = plant_histories(visitors, views, clusters, seed=seed)
    histories, vocabulary = planted.for_training()
    row = {"views": views, "planted": clusters, "true parameters": planted.true_accuracy}
    for method in methods:
        if method == "mixture":
            found = cluster_by_merging(histories, len(vocabulary))
        else:
            found = fit_locally(histories, vocabulary, SegmentSettings(method=method)).profiles(histories)[0].argmax(1)
        row |= {method: accuracy(found, planted.clusters), f"{method}: clusters": len(np.unique(found))}
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=100)
    parser.add_argument("--views", type=int, nargs="+", default=[4, 6, 9, 12, 17])
    parser.add_argument("--clusters", type=int, nargs="+", default=[4])
    parser.add_argument("--methods", choices=METHODS, nargs="+", default=METHODS)
    parser.add_argument("--draws", type=int, default=8)
    options = parser.parse_args()
    rows = [
        trial(options.visitors, views, clusters, options.methods, FIRST_SEED + draw)
        for views in options.views
        for clusters in options.clusters
        for draw in range(options.draws)
    ]
    print(pd.DataFrame(rows).groupby(["views", "planted"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
