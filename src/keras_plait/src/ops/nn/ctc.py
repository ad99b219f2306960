"""Connectionist temporal classification: its loss and its decoders. All scores are log-probabilities."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import plait
from keras_plait.src.ops.control_flow import scan
from keras_plait.src.ops.nn.activations import at_least_float32, log_softmax
from keras_plait.src.tensors import Tensor, convert_to_tensor, together

# Finite, so that a target which does not fit in its frames has a large loss and no NaN for a gradient.
_IMPOSSIBLE = -1e5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _frames(logits: Any, lengths: Any, mask_index: int | None) -> tuple[Tensor, Tensor, int]:
    """The logits, which of their frames count, and the blank class."""
    logits, lengths = together(at_least_float32(logits), convert_to_tensor(lengths, "int32"))
    if logits.ndim != 3 or lengths.shape != logits.shape[:1]:
        raise ValueError(
            "CTC needs logits of shape (batch_size, max_length, num_classes) and lengths of shape "
            f"(batch_size,). Received shapes: {logits.shape} and {lengths.shape}"
        )
    _, frames, classes = logits.shape
    blank = -1 if mask_index is None else int(mask_index)
    if not -classes <= blank < classes:
        raise ValueError(f"`mask_index` must be one of the {classes} classes. Received: mask_index={blank}")
    return logits, np.arange(frames) < lengths[:, None], blank % classes


def _delayed(x: Tensor, places: int, fill: Any) -> Tensor:
    return np.pad(x, ((0, 0), (places, 0)), constant_values=fill)[:, : x.shape[1]]


def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Tensor:
    logits, is_counted, blank = _frames(output, output_length, mask_index)
    logits, target, length = together(
        logits, *(convert_to_tensor(x, "int32") for x in (target, target_length))
    )
    if target.ndim != 2 or not target.shape[:1] == length.shape == logits.shape[:1]:
        raise ValueError(
            "Arguments `target`, `output` and `target_length` must have the same first dimension, and ranks "
            f"2, 3 and 1. Received shapes: {target.shape}, {logits.shape} and {length.shape}"
        )
    # An alignment walks through the states: blank, first label, blank, second label, ..., blank.
    states, last = np.arange(2 * target.shape[1] + 1), 2 * length[:, None]
    is_label = (states % 2 == 1) & (states < last)
    classes = np.where(is_label, np.pad(target, ((0, 0), (0, 1)))[:, states // 2], blank)
    may_skip_blank = is_label & (classes != _delayed(classes, 2, -1))
    emissions = np.take_along_axis(log_softmax(logits), classes[:, None, :], 2)

    def advance(scores: Tensor, frame: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[()]]:
        emitted, counts = frame
        skipping = np.where(may_skip_blank, _delayed(scores, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arriving = np.logaddexp(np.logaddexp(scores, _delayed(scores, 1, _IMPOSSIBLE)), skipping)
        return np.where(counts[:, None], arriving + emitted, scores), ()

    start = np.broadcast_to(np.where(states == 0, 0, _IMPOSSIBLE).astype(logits.dtype), classes.shape)
    scores, _ = scan(advance, start, (emissions.swapaxes(0, 1), is_counted.T))
    on_blank, on_label = (np.max(np.where(states == end, scores, -np.inf), 1) for end in (last, last - 1))
    return -np.logaddexp(on_blank, on_label)


def _greedy(logits: Tensor, is_counted: Tensor, blank: int, merge_repeated: bool) -> tuple[Tensor, Tensor]:
    labels = np.argmax(logits, 2).astype(np.int32)
    is_kept = is_counted & (labels != blank)
    if merge_repeated:
        is_kept = is_kept & (labels != _delayed(labels, 1, -1))
    packed = np.take_along_axis(np.where(is_kept, labels, -1), np.argsort(~is_kept, 1, kind="stable"), 1)
    return packed[None], -np.sum(np.where(is_counted, np.max(logits, 2), 0), 1, keepdims=True)


class _Beams(NamedTuple):
    """The likeliest prefixes of each sequence, best first. Unused places score minus infinity."""

    labels: Tensor  # filled up with -1
    last: Tensor  # the blank, for the empty prefix
    hash: Tensor  # 64 bits, which spare comparing every prefix with every other, label by label
    parent_hash: Tensor  # of the prefix without its last label
    on_blank: Tensor  # the score of the alignments that end in a blank
    on_label: Tensor


def _extended(beams: _Beams, frame: Tensor, blank: int) -> _Beams:
    """Each prefix grows by each class, where growing by the blank means staying as it is."""
    (batch, width, frames), count = beams.labels.shape, frame.shape[1]
    classes, total = np.arange(count), np.logaddexp(beams.on_blank, beams.on_label)
    # A label can follow itself only across a blank.
    before = np.where(classes == beams.last[..., None], beams.on_blank[..., None], total[..., None])
    grown = np.where(classes == blank, -np.inf, before + frame[:, None]).reshape(batch, width * count)

    # What grows into a prefix that is in the beam already is added to that one.
    is_parent = (beams.parent_hash[..., None] == beams.hash[:, None]) & (total > -np.inf)[..., None]
    duplicates = np.where(np.any(is_parent, 2), np.argmax(is_parent, 2) * count + beams.last, blank)
    repeating = beams.on_label + np.take_along_axis(frame, beams.last, 1)
    staying = np.logaddexp(repeating, np.take_along_axis(grown, duplicates, 1))
    on_label, on_blank = grown.copy(), np.full_like(grown, -np.inf)
    np.put_along_axis(on_label, duplicates, -np.inf, 1)
    on_label[:, blank::count], on_blank[:, blank::count] = staying, total + frame[:, blank, None]

    best = np.argsort(-np.logaddexp(on_blank, on_label), 1, kind="stable")[:, :width]
    rows, added = together(np.arange(batch)[:, None], (best % count).astype(np.int32))
    old, grows = _Beams(*(field[rows, best // count] for field in beams)), added != blank
    is_end = np.arange(frames) == np.sum(old.labels >= 0, 2, keepdims=True)
    mixed = (old.hash ^ (old.hash >> 32) ^ added.astype(np.uint64)) * _HASH_MULTIPLIER + 1
    return _Beams(
        labels=np.where(is_end & grows[..., None], added[..., None], old.labels),
        last=np.where(grows, added, old.last),
        hash=np.where(grows, mixed, old.hash),
        parent_hash=np.where(grows, old.hash, old.parent_hash),
        on_blank=on_blank[rows, best],
        on_label=on_label[rows, best],
    )


def _beam_search(
    logits: Tensor, is_counted: Tensor, blank: int, width: int, top: int
) -> tuple[Tensor, Tensor]:
    if not 1 <= top <= width:
        raise ValueError(f"`top_paths` must be from 1 to `beam_width` ({width}). Received: top_paths={top}")
    batch, frames, classes = logits.shape
    # Past its end a sequence is blank for certain, which changes no score.
    certain_blank = np.where(np.arange(classes) == blank, 0, -np.inf).astype(logits.dtype)
    scores = np.where(is_counted[..., None], log_softmax(plait.stop_gradient(logits)), certain_blank)
    unused, hashes = np.full((batch, width), -np.inf, logits.dtype), np.zeros((batch, width), np.uint64)
    empty = _Beams(
        labels=np.full((batch, width, frames), -1, np.int32),
        last=np.full((batch, width), blank, np.int32),
        hash=hashes,
        parent_hash=hashes,
        on_blank=np.where(np.arange(width) == 0, 0, unused),
        on_label=unused,
    )
    beams, _ = scan(lambda beams, frame: (_extended(beams, frame, blank), ()), empty, scores.swapaxes(0, 1))
    totals = np.logaddexp(beams.on_blank, beams.on_label)[:, :top]
    return np.where(totals[..., None] > -np.inf, beams.labels[:, :top], -1).swapaxes(0, 1), totals


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    """As on JAX, a beam search always merges repeats."""
    if strategy not in ("greedy", "beam_search"):
        raise ValueError(f"Invalid strategy {strategy}. Supported values are 'greedy' and 'beam_search'.")
    logits, is_counted, blank = _frames(inputs, sequence_lengths, mask_index)
    if strategy == "greedy":
        return _greedy(logits, is_counted, blank, merge_repeated)
    return _beam_search(logits, is_counted, blank, beam_width, top_paths)
