"""The CTC loss and decoders."""

import collections
import itertools

import numpy as np
import pytest
from keras import ops
from keras_oracle import check

LOGITS = np.random.default_rng(0).normal(size=(4, 6, 4)).astype("float32")
LENGTHS = np.array([6, 5, 2, 4], "int32")


def test_loss():
    def function(logits, lengths, target, target_lengths):
        # With the second blank, the targets hold the blank as a label.
        return [ops.ctc_loss(target, logits, target_lengths, lengths, blank) for blank in (0, 3)]

    target = np.array([[1, 1, 2], [3, 2, -1], [0, 0, 0], [2, 3, 2]], "int32")
    check(function, LOGITS, LENGTHS, target, np.array([3, 2, 0, 3], "int32"))


def test_a_target_that_cannot_fit_has_a_large_loss_and_a_finite_gradient():
    def loss(logits):
        return ops.ctc_loss([[1, 1]], logits, [2], [2])

    assert 9e4 < loss(LOGITS[:1])[0] < 2e5
    assert np.isfinite(ops.grad(loss)(LOGITS[:1])).all()


def test_decoders():
    def function(logits, lengths):
        return {
            "greedy": ops.ctc_decode(logits, lengths),
            "unmerged": ops.ctc_decode(logits, lengths, merge_repeated=False, mask_index=None),
            "beam search": ops.ctc_decode(logits, lengths, "beam_search", 4, 3, mask_index=1),
        }

    check(function, LOGITS, LENGTHS, gradient=False)


def test_a_wide_beam_finds_the_exact_probabilities():
    logits = LOGITS[:1, :4, :3]
    probabilities, exact = ops.softmax(logits)[0], collections.Counter()
    for path in itertools.product(range(3), repeat=4):
        exact[tuple(label for label, _ in itertools.groupby(path) if label)] += probabilities[
            range(4), path
        ].prod()
    labels, scores = ops.ctc_decode(logits, [4], "beam_search", 40, 40)
    found = [(tuple(row[row >= 0]), np.exp(s)) for row, s in zip(labels[:, 0], scores[0]) if s > -np.inf]
    assert len(found) == len(exact)
    assert dict(found) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.ctc_decode(LOGITS, LENGTHS, "best"), "Invalid strategy best"),
        (lambda: ops.ctc_decode(LOGITS, LENGTHS, "beam_search", 2, 3), "top_paths"),
        (lambda: ops.ctc_decode(LOGITS, LENGTHS, mask_index=4), "mask_index"),
        (lambda: ops.ctc_decode(LOGITS, LENGTHS[:2]), "lengths of shape"),
        (lambda: ops.ctc_loss([[1]], LOGITS, [1], LENGTHS), "same first dimension"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
