"""Importing this module gives `orbits.eccentric_anomaly` a derivative."""

import numpy as np
import orbits

import plait


@plait.derivative(of=orbits.eccentric_anomaly, mode="forward")
def by_implicit_differentiation(mean_anomaly, eccentricity):
    anomaly = orbits.eccentric_anomaly(mean_anomaly, eccentricity)

    def differential(d_mean_anomaly, d_eccentricity):
        return (d_mean_anomaly + np.sin(anomaly) * d_eccentricity) / (1 - eccentricity * np.cos(anomaly))

    return anomaly, differential
