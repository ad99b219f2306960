"""Rules for `scipy.spatial`."""

from plait.rules import distances as distances
from plait.rules import neighbours as neighbours
from plait.rules import rotations as rotations
