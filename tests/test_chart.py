"""The chart reads the table that the benchmark prints."""

from xml.etree import ElementTree

import pytest

from benchmarks import scientific
from benchmarks.case import Measurement, Run
from tools import chart


def test_speed_ups_come_from_the_printed_table():
    seconds = {"numpy": (2.0, 0.03), "jax": (0.5, None), "plait": (0.0004, 0.06)}
    results = {
        Run(peer): {"quick": Measurement(quick), "slow": Measurement(slow)}
        for peer, (quick, slow) in seconds.items()
    }
    table = next(scientific.tables(["quick", "slow"], results, "default"))
    rows = chart.speed_ups(chart.run_times(f"## Scientific\n\n{table}"))
    assert rows == [("slow", 0.5, 1), ("quick", pytest.approx(5000), 4)]
    assert {"quick", "slow", "1x", "1000x"} <= set(ElementTree.fromstring(chart.svg(rows)).itertext())
