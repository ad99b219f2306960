"""Rules for `scipy.integrate`."""

from plait.rules import sample_integrals as sample_integrals
