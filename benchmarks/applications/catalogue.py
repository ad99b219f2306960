"""The applications by name. None is tailored to a compiler: if Plait is slow on one, fix Plait."""

from ..corpus import Program
from . import algorithms, analyses, hand_overs, one_liners, plain_loops, sampling, simulations

APPLICATIONS: dict[str, Program] = {
    entry.function.__name__: entry
    for field in (simulations, sampling, algorithms, analyses, plain_loops, one_liners, hand_overs)
    for entry in vars(field).values()
    if isinstance(entry, Program)
}
