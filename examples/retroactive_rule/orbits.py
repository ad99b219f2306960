"""Stands for a third-party package. It knows nothing of Plait, and Plait cannot follow its root finder."""

import math

import scipy.optimize


def eccentric_anomaly(mean_anomaly, eccentricity):
    """Solves Kepler's equation, `M = E - e sin E`, for `E`."""

    def residual(anomaly):
        return anomaly - eccentricity * math.sin(anomaly) - mean_anomaly

    reach = abs(eccentricity) + 1
    return scipy.optimize.toms748(residual, mean_anomaly - reach, mean_anomaly + reach, xtol=1e-15)
