"""Fitting everything that a run learns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctq_spark.config import Config
from ctq_spark.core.clustering import fit_clusters, rebased
from ctq_spark.core.fitting import fit_site, fit_visitors
from ctq_spark.core.histories import Histories
from ctq_spark.core.segments import Segments
from ctq_spark.core.site_model import SiteModel
from ctq_spark.predictors.base import Predictor, Questions, Site, Training
from ctq_spark.predictors.registry import predictor_class
from ctq_spark.terminal import Stages
from ctq_spark.training.corpus import Block, Corpus
from ctq_spark.training.counting import Sums, count_site
from ctq_spark.training.holdout import choose_moment, split_questions
from ctq_spark.training.visitors import Neighbours
from ctq_spark.training.vocabulary import read_links


@dataclass(frozen=True)
class WarmStart:
    site: Site
    remerge: bool
    """Find the clusters anew, and only match them to the old ones."""
    tuned: Mapping[str, Predictor] | None = None
    """Models to take the tuned values from, in place of tuning anew."""


@dataclass(frozen=True)
class HeldOut:
    """The models as they were before the newest slice, and questions from it that none was tuned on."""

    site: Site
    models: Mapping[str, Predictor]
    questions: Questions


@dataclass(frozen=True)
class Trained:
    site: Site
    models: Mapping[str, Predictor]
    held_out: HeldOut | None
    sample: Block
    neighbours: Neighbours
    sums: Sums
    seconds: Mapping[str, float]
    """What fitting and tuning each model took on the driver, beside the shared counts and segments."""


def train_models(
    corpus: Corpus,
    names: Sequence[str],
    config: Config,
    main_host: str | None,
    stages: Stages,
    warm: WarmStart | None = None,
) -> Trained:
    """The segments, then each model: first without the newest slice, to be tuned on it, and then on everything."""
    vocabulary, settings = corpus.vocabulary, config.segments
    links = read_links(vocabulary, config, main_host)
    with stages("Finding interests"):
        sample = corpus.sample
        tuned = dict(warm.tuned) if warm and warm.tuned else {}
        moment = None if tuned else choose_moment(sample.histories)
        start = (warm.site.segments.site, vocabulary.numbers(warm.site.vocabulary.names)) if warm else None
        early: tuple[Corpus, Histories, SiteModel] | None = None
        if moment is not None:
            known = sample.before(moment).histories
            early = corpus.before(moment), known, fit_site(known, lambda step: step(known), vocabulary, settings, start)
            start = early[2], np.arange(len(vocabulary), dtype=np.int32)
        site_model = fit_site(sample.histories, corpus.total, vocabulary, settings, start)

    with stages("Clustering visitors"):
        stationary = fit_visitors(site_model, sample.histories, settings)
        neighbours = Neighbours(corpus.blocks.sparkSession, sample, stationary, settings)
        previous, remerge = (warm.site.segments, warm.remerge) if warm else (None, False)
        segments = fit_clusters(
            site_model,
            sample.histories,
            stationary,
            neighbours.find,
            corpus.total,
            vocabulary,
            settings,
            previous,
            remerge,
        )

    def training(part: Corpus, histories: Histories, segments: Segments) -> tuple[Training, Sums]:
        site, sums = count_site(part, segments, names, config.predictors)
        return Training(site, sums.tables, histories, config.predictors, links), sums

    timed, held_out = Stages(quiet=True), None
    if early is not None and moment is not None:
        with stages("Tuning on the newest clicks"):
            before, _ = training(early[0], early[1], rebased(segments, early[2], early[1]))
            tuning, checking = split_questions(sample.histories, moment, before.site)
            for name in names:
                with timed(name):
                    tuned[name] = predictor_class(name).fit(before).tune(before, tuning)
            held_out = HeldOut(before.site, tuned, checking)

    with stages("Training the models"):
        (final, sums), models = training(corpus, sample.histories, segments), {}
        for name in names:
            with timed(name):
                models[name] = predictor_class(name).fit(final, tuned.get(name))
    return Trained(final.site, models, held_out, sample, neighbours, sums, timed)
