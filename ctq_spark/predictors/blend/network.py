"""A small network that corrects a built-in log score, fitted by a softmax over each question's candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctq_spark.core.jit import kernel

BATCH = 128
RATE = 5e-3
SHRINKAGE = 30.0
"""The precision of a normal prior on each weight, which matters only where lessons are few."""
DECAY = 0.05
EPOCHS = 10
FEWEST_LESSONS = 200
SEED = 0
ABSENT = np.float32(-99)
"""The log score of a place that holds no candidate."""


class Lessons(NamedTuple):
    """Questions whose answer is their first candidate."""

    features: np.ndarray
    """float32 [questions, candidates, features]"""
    circumstances: np.ndarray
    """float32 [questions, circumstances]"""
    offsets: np.ndarray
    """float32 [questions, candidates]: the log score that the network adds to."""
    weights: np.ndarray
    """float32 [questions]"""


class Shape(NamedTuple):
    """The units of the two hidden layers, and the most steps that fitting may take."""

    first: int
    second: int
    steps: int


@dataclass(frozen=True)
class Network:
    """Two rectified layers beside a linear one. The question's circumstances shift the first, and so act as gates.

    Each question is multiplied as a matrix of its own, so its result does not depend on the rest of the batch.
    """

    skip: np.ndarray
    first: np.ndarray
    gate: np.ndarray
    first_bias: np.ndarray
    second: np.ndarray
    second_bias: np.ndarray
    out: np.ndarray

    def _layers(self, features: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower = features @ self.first
        _rectify(lower.reshape(len(shift), -1, len(self.first_bias)), shift)
        upper = lower @ self.second
        _rectify(upper.reshape(1, -1, len(self.second_bias)), self.second_bias.reshape(1, -1))
        return lower, upper

    def __call__(self, features: np.ndarray, circumstances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The correction [questions, candidates], and the output of each hidden layer."""
        lower, upper = self._layers(features, (circumstances[:, None] @ self.gate)[:, 0] + self.first_bias)
        return features @ self.skip + upper @ self.out, lower, upper

    @cached_property
    def _backward(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ascontiguousarray((self.second * self.out).T), np.ascontiguousarray(self.first.T)

    def slopes(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """[questions, candidates, features]: the derivative of the correction, where the layers gave these outputs."""
        to_lower, to_features = self._backward
        by_lower = (upper > 0).astype(np.float32) @ to_lower
        by_lower *= (lower > 0).astype(np.float32)
        return by_lower @ to_features + self.skip

    def gradient(self, lessons: Lessons) -> np.ndarray:
        """Of the mean cross-entropy, by all the weights laid end to end."""
        questions, candidates, width = lessons.features.shape
        features = lessons.features.reshape(-1, width)
        lower, upper = self._layers(features, lessons.circumstances @ self.gate + self.first_bias)
        errors = softmax((features @ self.skip + upper @ self.out).reshape(questions, -1) + lessons.offsets)
        errors[:, 0] -= 1
        errors = (errors * (lessons.weights / questions)[:, None]).ravel()
        upper_errors = np.sign(upper) * errors[:, None]
        lower_errors = upper_errors @ (self.second * self.out).T
        lower_errors *= lower > 0
        by_question = np.ones(candidates, np.float32) @ lower_errors.reshape(questions, candidates, -1)
        parts = (
            errors @ features,
            features.T @ lower_errors,
            lessons.circumstances.T @ by_question,
            by_question.sum(axis=0),
            lower.T @ upper_errors * self.out,
            np.ones_like(errors) @ upper_errors * self.out,
            errors @ upper,
        )
        return np.concatenate(parts, axis=None)


@kernel
def _rectify(sums: np.ndarray, shifts: np.ndarray) -> None:
    """Shifts `sums` [questions, candidates, units] by its question's row, and cuts it off at zero, in one pass."""
    for question in range(sums.shape[0]):
        for candidate in range(sums.shape[1]):
            for unit in range(sums.shape[2]):
                value = sums[question, candidate, unit] + shifts[question, unit]
                sums[question, candidate, unit] = value if value > 0 else np.float32(0)


def softmax(logits: np.ndarray) -> np.ndarray:
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def _standardise(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and scales the last axis in place. An input that never varies gets scale zero: nothing is known of it."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    varies = (inputs != rows[0]).any(axis=0).reshape(-1, len(rows[0])).any(axis=0)
    some = inputs[:: len(inputs) // 2000 + 1].reshape(-1, len(varies))
    mean, scale = some.mean(axis=0), varies / (some.std(axis=0) + 0.3)
    inputs -= mean
    inputs *= scale
    return mean, scale


def fit_network(parts: Sequence[Lessons], shape: Shape) -> Network | None:
    """Seeded AdamW from a correction near zero, which it leaves further the more lessons there are; None if too few."""
    count = sum(len(part.weights) for part in parts)
    if count < FEWEST_LESSONS:
        return None
    lessons = Lessons(*map(np.concatenate, zip(*parts, strict=True)))
    lessons.weights[:] /= lessons.weights.mean()
    mean, scale = _standardise(lessons.features)
    gate_mean, gate_scale = _standardise(lessons.circumstances)

    rng = np.random.default_rng(SEED)
    inputs, first, second = len(mean), shape.first, shape.second
    sizes = [(inputs,), (inputs, first), (len(gate_mean), first), (first,), (first, second), (second,), (second,)]
    spreads = [0, inputs**-0.5, 0.5 * inputs**-0.5, 0, first**-0.5, 0, 0.1]
    start = [rng.normal(0, spread, size) for spread, size in zip(spreads, sizes, strict=True)]
    weights = np.concatenate(start, axis=None, dtype=np.float32)
    views = np.split(weights, np.cumsum([part.size for part in start])[:-1])
    net = Network(*(view.reshape(size) for view, size in zip(views, sizes, strict=True)))

    steps = min(shape.steps, EPOCHS * count // BATCH)
    order = np.concatenate([rng.permutation(count) for _ in range(steps * BATCH // count + 1)])
    momentum, square = np.zeros((2, len(weights)), np.float32)
    for step, rows in enumerate(order[: steps * BATCH].reshape(steps, BATCH), 1):
        gradient = net.gradient(Lessons(*(part[rows] for part in lessons)))
        gradient += SHRINKAGE / count * weights
        momentum += 0.1 * (gradient - momentum)
        square += 0.01 * (gradient * gradient - square)
        rate = RATE * min(step / 20, 1.0, 2 * (1 - step / steps) + 0.02)
        weights -= rate * (momentum / (np.sqrt(square / (1 - 0.99**step)) + 1e-7) + DECAY * weights)

    lower, gate = net.first * scale[:, None], net.gate * gate_scale[:, None]
    bias = net.first_bias - mean @ lower - gate_mean @ gate
    return Network(net.skip * scale, lower, gate, bias, net.second, net.second_bias, net.out)
