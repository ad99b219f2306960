"""Gives a third-party function a derivative from a separate file.

python examples/retroactive_rule/main.py
"""

import importlib

import numpy as np
import orbits

import plait


def distance_from_sun(mean_anomaly, eccentricity):
    return 1 - eccentricity * np.cos(orbits.eccentric_anomaly(mean_anomaly, eccentricity))


def main():
    gradient = plait.grad(distance_from_sun, wrt=(0, 1))
    try:
        gradient(1.0, 0.3)
    except plait.CompileError as error:
        print(f"Without the rule:\n{error}\n")

    importlib.import_module("orbits_rules")

    print("With the rule: {:.6f} {:.6f}".format(*gradient(1.0, 0.3)))
    plait.check_grad(distance_from_sun, 1.0, 0.3, order=2)
    print("First and second derivatives match finite differences.")


if __name__ == "__main__":
    main()
