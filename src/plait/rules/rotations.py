"""The twin of `scipy.spatial.transform.Rotation`. Quaternions have their scalar part last."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from plait.api.transforms.annotations import stop_gradient
from plait.capture.numpy.composing import traced
from plait.rules.common import either, polynomial
from plait.rules.twins import State, Twin, Uncovered, maker

_SMALL = 0.01  # below this squared angle, series take over from quotients that cancel
_HALF_SINC = [(-1) ** k / (2 * 4**k * math.factorial(2 * k + 1)) for k in range(6)]
_HALF_COSINE = [(-1) ** k / (4**k * math.factorial(2 * k)) for k in range(6)]
_ARCTAN_QUOTIENT = [(-1) ** k / (2 * k + 1) for k in range(11)]


def _squared(v: Any) -> Any:
    return (v * v).sum(-1, keepdims=True)


def _unit_of(degrees: Any) -> Any:
    return either(degrees, math.pi / 180, 1.0)


def _cross(u: Any, v: Any) -> Any:
    """Unlike `np.cross`, it need not know while compiling that the vectors have three elements."""
    return u[..., [1, 2, 0]] * v[..., [2, 0, 1]] - u[..., [2, 0, 1]] * v[..., [1, 2, 0]]


def _product(p: Any, q: Any) -> Any:
    u, s, v, t = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    return np.concatenate([s * v + t * u + _cross(u, v), s * t - (u * v).sum(-1, keepdims=True)], -1)


def _about(vector: Any) -> Any:
    square = _squared(vector)
    is_small = stop_gradient(square) < _SMALL
    near, angle = np.where(is_small, square, 0), np.sqrt(np.where(is_small, 1, square))
    scale = np.where(is_small, polynomial(_HALF_SINC, near), np.sin(angle / 2) / angle)
    scalar = np.where(is_small, polynomial(_HALF_COSINE, near), np.cos(angle / 2))
    return np.concatenate([scale * vector, scalar], -1)


def _axes_of(sequence: Any) -> list[int]:
    if not isinstance(sequence, str):
        raise Uncovered
    return ["xyz".index(letter) for letter in sequence.lower()]


class Turn(Twin, of=(Rotation,)):
    def __init__(self, quaternion: Any) -> None:
        self._q = traced(quaternion).copy()

    @staticmethod
    def _state(real: Any) -> State:
        return (), (real.as_quat(),)

    def _aligned(self, name: str, model: Any, value: Any) -> Any:
        is_signed = name == "as_quat"
        return model * np.sign((stop_gradient(model) * value).sum(-1, keepdims=True)) if is_signed else model

    def as_quat(self, canonical: Any = False, *, scalar_first: Any = False) -> Any:
        return either(scalar_first, np.roll(self._q, 1, -1), self._q)

    def as_matrix(self) -> Any:
        x, y, z, w = (self._q[..., k] for k in range(4))
        rows = [
            [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
        ]
        return 2 * np.stack([np.stack(row, -1) for row in rows], -2)

    def as_rotvec(self, degrees: Any = False) -> Any:
        q = np.where(self._q[..., 3:] < 0, -self._q, self._q)
        square, scalar = _squared(q[..., :3]), q[..., 3:]
        is_small = stop_gradient(square) < _SMALL
        sine, cosine = np.sqrt(np.where(is_small, 1, square)), np.where(is_small, scalar, 1)
        series = polynomial(_ARCTAN_QUOTIENT, square / cosine**2) / cosine
        return (
            2 * q[..., :3] * np.where(is_small, series, np.arctan2(sine, scalar) / sine) / _unit_of(degrees)
        )

    def as_euler(self, seq: Any, degrees: Any = False, *, suppress_warnings: Any = False) -> Any:
        axes, r = _axes_of(seq), self.as_matrix()
        i, j, last = axes if seq.isupper() else axes[::-1]
        k, sign = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
        if last == i:
            first, third = (r[..., j, i], -sign * r[..., k, i]), (r[..., i, j], sign * r[..., i, k])
            second = (np.hypot(*third), r[..., i, i])
        else:
            first, third = (-sign * r[..., j, k], r[..., k, k]), (-sign * r[..., i, j], r[..., i, i])
            second = (sign * r[..., i, k], np.hypot(*third))
        angles = [np.arctan2(*pair) for pair in (first, second, third)]
        return np.stack(angles if seq.isupper() else angles[::-1], -1) / _unit_of(degrees)

    def magnitude(self) -> Any:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def apply(self, vectors: Any, inverse: Any = False) -> Any:
        v, axis = traced(vectors, float), either(inverse, -self._q[..., :3], self._q[..., :3])
        twice = 2 * _cross(axis, v)
        return v + self._q[..., 3:] * twice + _cross(axis, twice)

    def inv(self) -> Turn:
        return Turn(self._q * traced([-1, -1, -1, 1]))

    def __mul__(self, other: Any) -> Turn:
        if not isinstance(other, Turn):
            raise Uncovered
        return Turn(_product(self._q, other._q))

    def __pow__(self, n: Any) -> Turn:
        return Turn(_about(self.as_rotvec() * n))


@maker(of=Rotation.from_quat)
def from_quat(sample: Any, quat: Any, *, scalar_first: Any = False) -> Turn:
    q = traced(quat, float)
    return Turn(either(scalar_first, np.roll(q, -1, -1), q) / np.sqrt(_squared(q)))


@maker(of=Rotation.from_rotvec)
def from_rotvec(sample: Any, rotvec: Any, degrees: Any = False) -> Turn:
    return Turn(_about(traced(rotvec, float) * _unit_of(degrees)))


@maker(of=Rotation.from_euler)
def from_euler(sample: Any, seq: Any, angles: Any, degrees: Any = False) -> Turn:
    halves, q = traced(angles, float) * _unit_of(degrees) / 2, None
    halves = halves if halves.ndim == sample.as_quat().ndim else halves[..., None]
    for k, axis in enumerate(_axes_of(seq)):
        half = halves[..., k, None]
        step = np.sin(half) * traced(np.eye(4)[axis]) + np.cos(half) * traced(np.eye(4)[3])
        q = step if q is None else _product(q, step) if seq.isupper() else _product(step, q)
    return Turn(q)


def _finds_nearest_rotation() -> bool:
    """Older releases read a quaternion off the elements, whatever the matrix."""
    stretched = Rotation.from_rotvec([0, 0, 1]).as_matrix() * [1, 2, 3]
    return bool(np.isclose(Rotation.from_matrix(stretched).magnitude(), 1))


@maker(of=Rotation.from_matrix)
def from_matrix(sample: Any, matrix: Any) -> Turn:
    """The nearest rotation maximises a quadratic form in the quaternion."""
    if not _finds_nearest_rotation():
        raise Uncovered
    m = traced(matrix, float)
    trace = np.trace(m, axis1=-2, axis2=-1)[..., None, None]
    twist = (m - m.mT)[..., [2, 0, 1], [1, 2, 0]][..., None]
    upper = np.concatenate([m + m.mT - trace * traced(np.eye(3)), twist], -1)
    form = np.concatenate([upper, np.concatenate([twist.mT, trace], -1)], -2)
    return Turn(np.linalg.eigh(form)[1][..., -1])
