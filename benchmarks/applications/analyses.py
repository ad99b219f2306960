"""Fitting, filtering and summarising data, with SciPy and pandas at hand."""

import json
import logging
import tempfile
import time
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import integrate, optimize, signal, sparse, special

from ..corpus.program import arguments_of
from .reporting import progress, timer

log = logging.getLogger(__name__)


class KalmanFilter:
    def __init__(self, process_noise, sensor_noise, dt=0.1):
        self.F = np.eye(4) + dt * np.eye(4, k=2)
        self.H = np.eye(2, 4)
        self.Q, self.R = process_noise * np.eye(4), sensor_noise * np.eye(2)
        self.x, self.P = np.zeros(4), np.eye(4)

    def predict(self):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q

    def update(self, z):
        innovation = z - self.H @ self.x
        S = self.H @ self.P @ self.H.T + self.R
        gain = self.P @ self.H.T @ np.linalg.inv(S)
        self.x = self.x + gain @ innovation
        self.P = self.P - gain @ self.H @ self.P
        return -0.5 * (innovation @ np.linalg.solve(S, innovation) + np.log(np.linalg.det(S)))


def kalman_tracking(noises, fixes):
    tracker, likelihood = KalmanFilter(*noises), 0.0
    for k, fix in enumerate(fixes):
        tracker.predict()
        if np.isnan(fix).any():
            log.warning("no fix at sample %d", k)
            continue
        likelihood += tracker.update(fix)
    return likelihood


@arguments_of(kalman_tracking, large_size=600)
def _kalman_tracking(rng, size):
    fixes = np.cumsum(rng.normal(0.1, 0.1, (size, 2)), axis=0)
    fixes[3::200] = np.nan
    return np.array([0.01, 0.1]), fixes


def decay(t, amplitude, rate, floor):
    return amplitude * np.exp(-rate * t) + floor


def fitted_decays(t, traces):
    rows = []
    for number, trace in enumerate(traces):
        try:
            best, covariance = optimize.curve_fit(decay, t, trace, p0=(1, 1, 0))
        except RuntimeError as error:
            log.error("trace %d: %s", number, error)
            continue
        rows.append((best[1], np.sqrt(covariance[1, 1])))
    table = pd.DataFrame(rows, columns=["rate", "error"])
    return float(np.average(table.rate, weights=table.error**-2))


@arguments_of(fitted_decays, large_size=40, rtol=1e-6)
def _fitted_decays(rng, size):
    t = np.linspace(0, 4, 100)
    return t, decay(t, 2, 1.3, 0.2) + rng.normal(0, 0.03, (size, 100))


def oscillator_chain(displacements, duration):
    n = len(displacements)

    def rates(t, state):
        x, force = state[:n], np.zeros(n)
        for k in range(n - 1):
            stretch = x[k + 1] - x[k]
            tension = stretch + 0.25 * stretch**2
            force[k] += tension
            force[k + 1] -= tension
        return np.concatenate([state[n:], force])

    solution = integrate.solve_ivp(rates, (0, duration), np.r_[displacements, np.zeros(n)], rtol=1e-6)
    if not solution.success:
        raise RuntimeError(solution.message)
    return np.sum(solution.y[n:, -1] ** 2) / 2


@arguments_of(oscillator_chain, large_size=30, rtol=1e-6)
def _oscillator_chain(rng, size):
    return rng.normal(0, 0.2, 32), size


def heart_rate(recording, rate=250):
    b, a = signal.butter(2, [0.5, 20], btype="band", fs=rate)
    energy = signal.filtfilt(b, a, recording) ** 2
    beats, level, last = [], energy[:rate].max(), -rate
    for k in range(1, len(energy) - 1):
        level *= 0.999
        if energy[k - 1] < energy[k] >= energy[k + 1] and energy[k] > level / 2 and k - last > rate // 4:
            beats.append(k)
            level, last = energy[k], k
    intervals = pd.Series(np.diff(beats) / rate)
    return len(beats), 60 / intervals.rolling(3).median().mean()


@arguments_of(heart_rate, large_size=200)
def _heart_rate(rng, size):
    t = np.arange(250 * size) / 250
    return (np.sin(np.pi * 1.2 * t) ** 60 + rng.normal(0, 0.02, len(t)),)


@dataclass
class TrainingConfig:
    epochs: int
    learning_rate: float = 0.1
    batch: int = 32
    penalty: float = 1e-3


def trained_classifier(features, labels, epochs):
    config, rng = TrainingConfig(epochs), np.random.default_rng(0)
    weights, losses = np.zeros(features.shape[1]), []
    for _ in progress(range(config.epochs), "epochs"):
        order = rng.permutation(len(labels))
        for start in range(0, len(order), config.batch):
            batch = order[start : start + config.batch]
            errors = special.expit(features[batch] @ weights) - labels[batch]
            weights -= config.learning_rate * (
                errors @ features[batch] / len(batch) + config.penalty * weights
            )
        losses.append(float(np.mean(np.logaddexp(0, (1 - 2 * labels) * (features @ weights)))))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        path.write_text(json.dumps({"config": asdict(config), "losses": losses}))
        return json.loads(path.read_text())


@arguments_of(trained_classifier, large_size=60)
def _trained_classifier(rng, size):
    features = rng.normal(size=(500, 8))
    return features, (features.sum(axis=1) + rng.normal(size=500) > 0).astype(float), size


class Mixture:
    def __init__(self, components, rounds, tolerance=1e-9):
        self.components, self.rounds, self.tolerance = components, rounds, tolerance

    def fit(self, x):
        x = np.asarray(x, dtype=float)
        self.means_ = np.quantile(x, np.linspace(0.1, 0.9, self.components))
        self.variances_ = np.full(self.components, x.var())
        self.weights_ = np.full(self.components, 1 / self.components)
        self.score_ = -np.inf
        for _ in range(self.rounds):
            joint = np.log(self.weights_ / np.sqrt(2 * np.pi * self.variances_))
            joint = joint - (x[:, None] - self.means_) ** 2 / (2 * self.variances_)
            evidence = special.logsumexp(joint, axis=1, keepdims=True)
            shares = np.exp(joint - evidence)
            self.weights_ = shares.mean(axis=0)
            self.means_ = x @ shares / shares.sum(axis=0)
            self.variances_ = np.sum(shares * (x[:, None] - self.means_) ** 2, axis=0) / shares.sum(axis=0)
            previous, self.score_ = self.score_, evidence.mean()
            if self.score_ - previous < self.tolerance:
                break
        else:
            warnings.warn("the mixture has not converged", RuntimeWarning, stacklevel=2)
        return self


def mixture_model(measurements, rounds):
    return Mixture(3, rounds).fit(measurements).score_


@arguments_of(mixture_model, large_size=40)
def _mixture_model(rng, size):
    return rng.normal(size=1500) + rng.choice([-2, 0, 3], 1500), size


def assembled_beam(stiffness):
    n, rows, columns, entries = len(stiffness), [], [], []
    start = time.time()
    for element in range(n):
        local = stiffness[element] * n * np.array([[1, -1], [-1, 1]])
        for a in range(2):
            for b in range(2):
                rows.append(element + a)
                columns.append(element + b)
                entries.append(local[a, b])
    matrix = sparse.coo_matrix((entries, (rows, columns))).tocsr()
    log.debug("assembled in %.3f s", time.time() - start)
    return sparse.linalg.spsolve(matrix[1:, 1:], np.full(n, 1 / n))[-1]


@arguments_of(assembled_beam, large_size=3000)
def _assembled_beam(rng, size):
    return (rng.uniform(1, 2, size),)


def soil_moisture(rain, capacity=80.0):
    store, runoff = capacity / 2, np.zeros(len(rain))
    for day in range(len(rain)):
        store += rain[day] - 3.0 * store / capacity
        if store > capacity:
            runoff[day], store = store - capacity, capacity
    return runoff


def catchment_summary(rain):
    frame = pd.DataFrame(rain, columns=[f"gauge{k}" for k in range(rain.shape[1])]).fillna(0.0)
    with timer("catchments"):
        for name in list(frame.columns):
            frame[f"{name}_runoff"] = soil_moisture(frame[name].to_numpy())
    frame["year"] = np.arange(len(frame)) // 365
    return frame.groupby("year").sum().filter(like="runoff").mean().to_dict()


@arguments_of(catchment_summary, large_size=20)
def _catchment_summary(rng, size):
    return (rng.gamma(0.3, 10, (365 * size, 5)),)
