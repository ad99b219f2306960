"""`make bench` saves measurements, and `make performance` writes the page from them."""

import dataclasses
import os
import random
import re
import types
from functools import partial
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as bench
from benchmarks import limits, machine, page, report, runner, scientific
from benchmarks.case import START_UP, Measurement, Run
from benchmarks.record import Record
from benchmarks.suites import SUITES

README = f"Before.\n\n{page.BEGIN}\nStale.\n{page.END}\n\nAfter.\n"
MACHINE = machine.describe() | {"processor": "an abacus", "cores": 3, "is_virtual": False}
SECONDS = {"numpy": 0.06, "numba": 0.02, "jax": 0.008, "plait": 0.002}
RATES = ("float32", "float64", "read", "weights")


def runs_of(suite):
    return getattr(suite, "RUNS", [x for x in vars(suite).values() if isinstance(x, Run)])


def made_up(suite):
    def measurement(run):
        seconds = SECONDS.get(run.peer, 0.01)
        return Measurement(seconds, 50 * seconds, 10**7, 0, 10**8, None, 0.5, 9, 4, seconds / 3, [2.0, 1.0])

    results = {run: {name: measurement(run) for name in (START_UP, *suite.CASES)} for run in runs_of(suite)}
    if hasattr(suite, "machine_rates"):
        results[limits.MACHINE] = {name: Measurement(number=4e10) for name in (*suite.CASES, *RATES)}
    return Record(MACHINE, "abc1234", True, 60, results)


@pytest.fixture
def records():
    return {title: made_up(suite) for title, suite in SUITES.items()}


@pytest.fixture
def render(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text(README)

    def written(records, *arguments):
        for title, record in records.items():
            record.save(tmp_path / f"{title}.json")
        page.main(["--records", str(tmp_path), "--root", str(tmp_path), *arguments])
        names = "README.md", "docs/performance.md", "docs/speed.svg"
        return [(tmp_path / name).read_text("utf-8") for name in names]

    return written


def test_the_figures_are_computed_from_the_saved_run(records, render):
    readme, text, svg = first = render(records)
    assert readme.startswith("Before.") and readme.endswith("After.\n") and "Stale" not in readme
    assert "On 3 cores of an abacus" in readme and f"`abc1234`, which took {len(SUITES)} minutes" in text
    assert "30x NumPy's, 10x Numba's and 4.0x that of ports to JAX" in readme
    assert "100 ms at the median, against 400 ms for JAX and 1 s for Numba" in readme
    assert re.search(r"\| Its time / Plait's, by mean +\| +30x \| +10x \| +10x \| +4.0x \| +5.0x \|", text)
    assert re.findall("(?m)^## (.*)", text) == [suite.TITLE for suite in SUITES.values()]
    assert "Plait, 30x by geometric mean" in ElementTree.fromstring(svg).itertext()
    assert render(records) == first


def test_other_pages_link_to_headings_that_it_has(records):
    headings = {x.lower().replace(" ", "-") for x in re.findall("(?m)^#+ (.*)", page.page(records))}
    pages = [machine.ROOT / "README.md", *(machine.ROOT / "docs").glob("*.md")]
    anchors = {x for path in pages for x in re.findall(r"performance\.md#([\w-]+)", path.read_text("utf-8"))}
    assert anchors and anchors <= headings


@pytest.mark.parametrize("share", [0.05, 0.3, 0.6, 0.9, 1])
def test_any_row_may_be_missing(records, render, share):
    rng = random.Random(share)
    for record in records.values():
        record.results = {
            run: {
                name: Measurement(failure="it broke") if rng.random() < share else found
                for name, found in rows.items()
                if rng.random() >= share / 2
            }
            for run, rows in record.results.items()
            if rng.random() >= share / 2
        }
    readme, text, svg = render(records)
    assert text.count("\n## ") == len(SUITES) and "`it broke`" in text
    assert report.UNKNOWN not in readme + text and ElementTree.fromstring(svg).tag.endswith("svg")


def test_the_chart_takes_the_best_peer_of_each_program():
    seconds = {"numpy": (2.0, 0.03), "jax": (0.5, None), "plait": (0.0004, 0.06)}
    results = {
        Run(peer): {"quick": Measurement(quick), "slow": Measurement(slow)}
        for peer, (quick, slow) in seconds.items()
    }
    assert scientific.speed_ups(results) == [("slow", 0.5, 1), ("quick", pytest.approx(5000), 4)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"commit": "fff0000"}, r"differ in commit:(.|\n)*fff0000: sparse"),
        ({"machine": MACHINE | {"cores": 64}}, r"differ in cores:(.|\n)*64: sparse"),
        ({"is_whole": False}, 'make bench ARGS="sparse"'),
    ],
)
def test_a_suite_from_another_run_is_refused(records, render, tmp_path, change, reason):
    records["sparse"] = dataclasses.replace(records["sparse"], **change)
    with pytest.raises(SystemExit, match=reason):
        render(records)
    assert (tmp_path / "README.md").read_text() == README and not list((tmp_path / "docs").iterdir())


def test_a_missing_suite_is_refused_unless_it_is_left_out(records, render):
    del records["training"]
    with pytest.raises(SystemExit, match='make bench ARGS="training"'):
        render(records)
    assert "Keras training" not in render(records, "--without", "training")[0]


def test_a_readme_without_markers_is_refused(records, render, tmp_path):
    (tmp_path / "README.md").write_text("Nothing.\n")
    with pytest.raises(SystemExit, match=page.BEGIN):
        render(records)


def test_a_failing_suite_loses_no_other_and_a_part_replaces_no_whole(monkeypatch, tmp_path):
    def suite(measure):
        members = {"TITLE": "Made up", "CASES": ("one", "two"), "section": lambda names, results: ()}
        return types.SimpleNamespace(measure=measure, **members)

    monkeypatch.setitem(SUITES, "broken", suite(lambda *_: 1 / 0))
    monkeypatch.setitem(
        SUITES, "sound", suite(lambda names, *_: {Run("plait"): {x: Measurement(1) for x in names}})
    )
    with pytest.raises(SystemExit, match=r"failed: broken$"):
        bench.main(["broken", "sound", "--records", str(tmp_path)])
    bench.main(["sound", "--only", "two", "--records", str(tmp_path)])
    whole, part = (Record.load(tmp_path / folder / "sound.json") for folder in ("", "partial"))
    assert whole.is_whole and list(whole.results[Run("plait")]) == ["one", "two"]
    assert not part.is_whole and list(part.results[Run("plait")]) == ["two"]


def process_of(peer, name):
    if name == "crash":
        os._exit(3)
    return Measurement(number=os.getpid())


def test_a_crash_in_a_shared_process_costs_one_row():
    names = ["alone", "first", "second", "crash", "last"]
    rows = runner.run_each_afresh(process_of, {Run("plait"): names}, 60, together=names[1:])[Run("plait")]
    alone, first, second, crash, last = rows.values()
    assert first.number == second.number and len({alone.number, first.number, last.number} - {None}) == 3
    assert "exit code 3" in crash.failure


def test_a_crash_in_measuring_the_machine_is_only_a_failed_row():
    (found,) = runner.in_own_process(partial(process_of, "machine", "crash")).values()
    assert "exit code 3" in found.failure
