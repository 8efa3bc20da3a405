"""The head's arithmetic, against ridge regressions that are fitted afresh in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.evaluation.ridge import STRENGTHS, Ridge


def clusters(images, width, classes, spread, seed=0):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes, width))
    labels = np.arange(images) % classes
    return (3 + centres[labels] + spread * random.normal(size=(images, width))).astype("f4"), labels


def refitted(features, labels, classes, weights, penalty, has_bias):
    """The textbook solution, as a function of new features. The bias is not penalised."""

    def padded(x):
        return np.hstack([x, np.ones((len(x), int(has_bias)))])

    x = padded(features.astype("f8"))
    penalties = np.diag([penalty] * features.shape[1] + [0] * has_bias)
    weighted = x.T * weights
    solution = np.linalg.solve(weighted @ x + penalties, weighted @ np.eye(classes)[labels])
    return lambda new: padded(new) @ solution


def direction(logits):
    """Logits but for their temperature, and for what is added to all of an image's."""
    centred = np.asarray(logits, "f8") - np.asarray(logits).mean(1, keepdims=True)
    return centred / np.linalg.norm(centred)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    width=st.sampled_from([3, 20, 90]),
    classes=st.integers(2, 4),
    group_count=st.sampled_from([5, 25, 1000]),
    balance=st.booleans(),
    has_bias=st.booleans(),
)
def test_the_head_and_the_left_out_scores_are_those_of_real_refits(
    seed, width, classes, group_count, balance, has_bias
):
    random = np.random.default_rng(seed)
    features, labels = clusters(60, width, classes, 1.5, seed)
    labels = np.where(random.random(60) < 0.3, 0, labels)
    groups = np.where(np.arange(60) < 57, random.integers(group_count, size=60), -1)
    features[groups < 0] = np.nan
    ridge = Ridge(features, labels, classes, groups, balance, has_bias)
    used = groups >= 0
    weights = 1 / np.bincount(labels[used])[labels] if balance else np.ones(60)
    weights /= weights[used].sum()

    def fitted(rows, strength):
        penalty = strength * ridge.unit
        return refitted(features[rows], labels[rows], classes, weights[rows], penalty, has_bias)

    got = direction(ridge.head()(features[used]))
    errors = {s: abs(direction(fitted(used, s)(features[used])) - got).max() for s in STRENGTHS}
    strength = min(errors, key=errors.get)
    assert errors[strength] < 1e-3
    ((rows, logits),) = ridge.left_out_logits()
    expected = [
        fitted(used & (groups != groups[row]), strength)(features[[row]])[0] for row in rows
    ]
    np.testing.assert_allclose(direction(logits), direction(expected), atol=2e-3)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(("classes", "spread"), [(2, 6), (10, 3), (30, 2.5), (10, 0.5)])
def test_confidence_is_accuracy_on_new_images_even_with_a_copy_of_each(classes, spread, copies):
    features, labels = clusters(12_000, 64, classes, spread)
    rows = np.tile(np.arange(3000), copies)
    head = Ridge(features[rows], labels[rows], classes, rows).head()
    confidence, predicted = head(features[3000:]).softmax(1).max(1)
    accuracy = (predicted.numpy() == labels[3000:]).mean()
    assert float(confidence.mean()) == pytest.approx(accuracy, abs=0.03)


def test_balance_lets_a_rare_class_count():
    features, labels = clusters(6000, 8, 2, 2.5)
    rows = np.flatnonzero((np.arange(6000) < 2000) & ((labels == 0) | (np.arange(6000) < 100)))

    def recall(balance):
        head = Ridge(features[rows], labels[rows], 2, np.arange(len(rows)), balance).head()
        return float(head(features[2001::2]).argmax(1).float().mean())

    assert recall(True) > 0.6 > recall(False) + 0.3


def test_one_image_in_each_class_is_enough():
    features, labels = clusters(4, 16, 4, 0)
    ridge = Ridge(features, labels, 4, np.arange(4))
    assert ridge.head()(features).argmax(1).tolist() == [0, 1, 2, 3]
    assert not ridge.judgeable.any()


def test_identical_features_give_a_finite_head():
    ridge = Ridge(np.ones((6, 4), "f4"), np.arange(6) % 2, 2, np.arange(6))
    assert all(torch.isfinite(tensor).all() for tensor in ridge.head())


def test_one_group_of_all_the_images_is_not_judged():
    ridge = Ridge(*clusters(6, 4, 2, 1), 2, np.zeros(6, int))
    assert [len(rows) for rows, _ in ridge.left_out_logits()] == [0]
