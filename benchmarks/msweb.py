"""The paper's table 3 and figure 5, on the UCI Anonymous Microsoft Web Data (Breese, Heckerman and Kadie).

usage: python -m benchmarks.msweb anonymous-msweb.data[.gz] [--draws 20]
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from ctq_spark.core.histories import NO_DWELL
from ctq_spark.core.ragged import offsets_of
from ctq_spark.core.settings import SegmentSettings
from ctq_spark.evaluation.metrics import answer_ranks, list_metrics
from ctq_spark.predictors.base import Questions, Request
from ctq_spark.predictors.ranking import rank
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.serving import new_visitors
from tests.builders import histories_of, vocabulary_of
from tests.predictors.local import train_locally

MODELS = ("ctqhmm-viterbi", "ctqhmm", "hmm", "mixture", "higher-order", "markov", "popular", "blend")
USERS, LENGTHS, CUTOFFS = (100, 300, 500), (1, 3, 5, 7, 9, 11, 13), (1, 3, 5, 10, 20)
INTERESTS = 13


def read_users(path):
    """Each user's pages in the file's order, numbered by how many users viewed them."""
    rows = pd.read_csv(path, header=None, names=range(6), dtype=str)
    views = rows.assign(user=(rows[0] == "C").cumsum())[rows[0] == "V"]
    pages = views[1].value_counts().index.get_indexer(views[1])
    return pd.Series(pages).groupby(views["user"].to_numpy()).agg(list).tolist()


def untimed(users):
    """One session for each user. The file has no times, so there is no dwell."""
    histories = histories_of([[pages] for pages in users])
    return replace(histories, dwell=np.full(histories.n_views, NO_DWELL, np.float32))


def measure(model, site, users, length):
    """After `length` pages: whether the next is in the top 20, and precision and recall against all the rest."""
    contexts = new_visitors(site, untimed([pages[:length] for pages in users]))
    # No page occurs twice for one user, so no model is offered those already seen.
    lists = rank(model, site, contexts, Request(max(CUTOFFS), site.popularity > 0, exclude_seen=True))
    offsets = offsets_of([len(pages) - length for pages in users])
    rest = np.concatenate([pages[length:] for pages in users])
    ranks = answer_ranks(lists, Questions(contexts, np.arange(len(users)), offsets, rest, np.zeros(len(rest))))
    return {"next": ranks[offsets[:-1]] <= 20} | list_metrics(ranks, offsets, CUTOFFS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--draws", type=int, default=20, help="random draws of users to pool")
    arguments = parser.parse_args()
    everyone = read_users(arguments.path)
    vocabulary = vocabulary_of(max(map(max, everyone)) + 1)
    long = [pages for pages in everyone if len(pages) > 9]
    print(f"{len(everyone):,} users, {sum(map(len, everyone)):,} views, {len(vocabulary)} pages viewed.")
    print(f"{len(long):,} users have over 9 pages, {np.mean([len(pages) for pages in long]):.1f} on average.")

    found = defaultdict(list)
    settings = PredictorSettings(half_life_days=0), SegmentSettings(interests=INTERESTS)
    for size in USERS:
        for draw in range(arguments.draws):
            users = [long[user] for user in np.random.default_rng(draw).choice(len(long), size, replace=False)]
            site, models = train_locally(untimed(users[size // 10 :]), vocabulary, MODELS, *settings)
            for length in LENGTHS:
                asked = [pages for pages in users[: size // 10] if len(pages) > length]
                for name in MODELS if asked else ():
                    for metric, values in measure(models[name], site, asked, length).items():
                        found[size, name, length, metric].extend(values)

    for size in USERS:
        print(f"\nTable 3, {size} users: next page in the top 20, by pages seen")
        table = {name: [np.mean(found[size, name, length, "next"]) for length in LENGTHS] for name in MODELS}
        print(pd.DataFrame(table, LENGTHS).T.to_string(float_format="%.2f"))
        print("questions:", *(len(found[size, "popular", length, "next"]) for length in LENGTHS))

    def point(name, cutoff):
        return " / ".join(f"{np.mean(found[500, name, 13, (m, cutoff)]):.3f}" for m in ("precision", "recall"))

    print("\nFigure 5, 500 users and 13 pages seen: precision / recall, by length of list")
    print(pd.DataFrame({name: [point(name, cutoff) for cutoff in CUTOFFS] for name in MODELS}, CUTOFFS).T.to_string())


if __name__ == "__main__":
    main()
