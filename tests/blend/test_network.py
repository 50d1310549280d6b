from dataclasses import fields

import numpy as np
import pytest

from ctq_spark.predictors.blend.network import Lessons, Network, Shape, fit_network, softmax

SIZES = [(5,), (5, 7), (2, 7), (7,), (7, 3), (3,), (3,)]


def random_lessons(rng, count):
    normal = (rng.standard_normal(shape, np.float32) for shape in [(count, 6, 5), (count, 2), (count, 6)])
    return Lessons(*normal, rng.random(count, np.float32) + 0.5)


def random_network(rng):
    return Network(*(rng.standard_normal(size, np.float32) / 2 for size in SIZES))


def loss(network, lessons):
    chances = softmax(network(lessons.features, lessons.circumstances)[0].astype(float) + lessons.offsets)
    return -(np.log(chances[:, 0]) * lessons.weights).mean()


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    network, lessons, numeric = random_network(rng), random_lessons(rng, 8), []
    gradient = network.gradient(lessons)
    for layer in (getattr(network, field.name).reshape(-1) for field in fields(network)):
        for place, weight in enumerate(layer.copy()):
            sides = []
            for layer[place] in (weight + 1e-3, weight - 1e-3, weight):
                sides.append(loss(network, lessons))
            numeric.append((sides[0] - sides[1]) / 2e-3)
    assert gradient == pytest.approx(numeric, abs=2e-3)


def test_slopes_match_finite_differences():
    rng = np.random.default_rng(1)
    network, (features, circumstances, _, _) = random_network(rng), random_lessons(rng, 3)
    correction, *layers = network(features, circumstances)
    moved = [network(features + step, circumstances)[0] for step in np.eye(5, dtype=np.float32) / 1000]
    assert network.slopes(*layers) == pytest.approx((np.stack(moved, -1) - correction[..., None]) * 1000, abs=5e-3)


def test_a_circumstance_can_reverse_a_feature():
    lessons = random_lessons(np.random.default_rng(2), 4000)
    lessons.offsets[:] = 0
    lessons.features[:, 0, 0] += 4 * np.sign(lessons.circumstances[:, 0])
    network = fit_network([lessons], Shape(16, 8, 400))
    assert (network(lessons.features, lessons.circumstances)[0].argmax(axis=1) == 0).mean() > 0.9


def test_an_input_that_never_varied_has_no_effect():
    lessons = random_lessons(np.random.default_rng(3), 300)
    lessons.features[..., 2], lessons.circumstances[:, 1] = 1, 0
    network = fit_network([lessons], Shape(8, 4, 20))
    before = network(lessons.features, lessons.circumstances)[0]
    lessons.features[..., 2], lessons.circumstances[:, 1] = 9, 9
    assert np.array_equal(network(lessons.features, lessons.circumstances)[0], before)


def test_too_few_lessons_fit_nothing():
    assert fit_network([random_lessons(np.random.default_rng(4), 50)], Shape(8, 4, 20)) is None
