"""The default model on frozen questions, beside the best tuned peer, and what the default `min_visitors` costs.

usage: python -m benchmarks.accuracy BENCH_FOLDER [SET ...]

The folder holds score.py, peers.json, and for each set a train.csv.gz and its questions.
"""

import argparse
import datetime as dt
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import ctq_spark
from ctq_spark import pipeline
from ctq_spark.session import start_spark
from ctq_spark.settings import RecommendSettings
from ctq_spark.store.lake import Lake

METRICS = {"next_click": ("hr@20", "mrr@20"), "next_visit": ("recall@20", "mrr@20")}
DEFAULT_MIN_VISITORS = RecommendSettings().min_visitors


def scored(spark, bench, name, min_visitors, nights, update):
    """What score.py makes of a run on the set's training file, after one on each of so many nights before."""
    with tempfile.TemporaryDirectory() as folder:
        output, views = f"{folder}/lake", str(bench / name / "train.csv.gz")
        settings = {"recommend": {"min_visitors": min_visitors}, "train": {"update": update}}
        config = ctq_spark.Config(input=[views], output=output, **settings)
        pipeline.ingest(spark, config)
        last = max(Lake(spark, output).partitions("page_views"))
        for back in range(nights, 0, -1):
            pipeline.train(spark, config.model_copy(update={"date": last - dt.timedelta(back)}))
        counts = ctq_spark.run(spark, config).counts
        assert (counts["days_since_tuning"], counts["days_updated"]) == (nights, nights * update), counts
        return json.loads(subprocess.check_output([sys.executable, bench / "score.py", bench / name, output]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--nights", type=int, default=0, help="score the last of so many nights that keep one tuning")
    parser.add_argument("--update", action="store_true", help="those nights are updates")
    arguments = parser.parse_args()
    peers = json.loads((arguments.bench / "peers.json").read_text())
    spark, leads, rows = start_spark(blocks_only=True), [], []
    for name in arguments.sets or peers:
        ours, default = (
            scored(spark, arguments.bench, name, least, arguments.nights, arguments.update)
            for least in (1, DEFAULT_MIN_VISITORS)
        )
        for question, rivals in peers[name].items():
            for metric in METRICS[question]:
                best, peer = max((scores[metric], peer) for peer, scores in rivals.items())
                lead = ours[question][metric] / best - 1
                if (question, metric) == ("next_click", "mrr@20"):
                    leads.append(lead)
                rows.append(
                    f"| {name} | {question.replace('_', ' ')} | {metric} | {best:.4f} ({peer}) "
                    f"| {ours[question][metric]:.4f} | {lead:+.1%} | {default[question][metric]:.4f} |"
                )
    print(f"\n| set | question | metric | best peer | blend | lead | with min_visitors={DEFAULT_MIN_VISITORS} |")
    print("|---" * 7 + "|", *rows, f"\nMean lead in next-click MRR@20: {fmean(leads):+.1%}", sep="\n")


if __name__ == "__main__":
    main()
