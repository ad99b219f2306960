"""Write docs/performance.md, docs/speed.svg and the README's figures from what `make bench` saved."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from . import chart, machine, report, scientific
from .record import FOLDER, Record
from .suites import SUITES, markdown

BEGIN, END = "<!-- performance: begin -->", "<!-- performance: end -->"


class Refusal(Exception):
    pass


def one_run(folder, titles):
    """`{title: Record}`, if together they are one whole run."""
    paths = {title: folder / f"{title}.json" for title in titles}
    records = {title: Record.load(path) for title, path in paths.items() if path.exists()}
    if missing := " ".join(title for title in titles if title not in records or not records[title].is_whole):
        raise Refusal(f'Some suites have no whole run in {folder}. Run: make bench ARGS="{missing}"')
    settings = {title: record.machine | {"commit": record.commit} for title, record in records.items()}
    for key in settings[titles[0]]:
        titles_by_value = defaultdict(list)
        for title, setting in settings.items():
            titles_by_value[str(setting.get(key))].append(title)
        if len(titles_by_value) > 1:
            groups = "".join(f"\n  {value}: {' '.join(group)}" for value, group in titles_by_value.items())
            raise Refusal(f"The suites are not from one run, as they differ in {key}:{groups}")
    return records


def page(records):
    first, *_ = records.values()
    sections = (markdown(title, list(SUITES[title].CASES), x.results) for title, x in records.items())
    template = Path(__file__).with_suffix(".md").read_text("utf-8")
    return template.format(
        commit=first.commit,
        minutes=round(sum(record.seconds for record in records.values()) / 60),
        machine=machine.in_words(first.machine),
        tie="{} to {}".format(*report.TIE),
        sections="\n\n".join(sections),
    )


def with_headlines(readme, records):
    before, _, rest = readme.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise Refusal(f"README.md needs the lines {BEGIN} and {END} around its figures.")
    rows = [
        row
        for title, record in records.items()
        if hasattr(SUITES[title], "headlines")
        for row in SUITES[title].headlines(record.results)
        if report.UNKNOWN not in "".join(row)
    ]
    blocks = (
        f"On {machine.hardware(records['scientific'].machine)}, from `make bench`:",
        "![Speed-up over NumPy on scientific programs, for Plait and for the best peer](docs/speed.svg)",
        "\n".join(["| Work | Plait's speed |", "|---|---|", *(f"| {work} | {x} |" for work, x in rows)]),
    )
    return "\n\n".join([before + BEGIN, *blocks, END + after])


def write(records, root):
    """Nothing is written until everything is rendered."""
    texts = {
        "README.md": with_headlines((root / "README.md").read_text("utf-8"), records),
        "docs/performance.md": page(records),
        "docs/speed.svg": chart.svg(scientific.speed_ups(records["scientific"].results)),
    }
    for name, text in texts.items():
        (root / name).write_text(text, "utf-8")


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    optional = [title for title in SUITES if title != "scientific"]  # the chart needs that one
    parser.add_argument("--without", nargs="+", choices=optional, default=(), metavar="SUITE")
    parser.add_argument("--records", type=Path, default=FOLDER, metavar="DIRECTORY")
    parser.add_argument("--root", type=Path, default=machine.ROOT, help="where README.md and docs are")
    options = parser.parse_args(argv)
    try:
        write(one_run(options.records, [x for x in SUITES if x not in options.without]), options.root)
    except Refusal as refusal:
        sys.exit(str(refusal))


if __name__ == "__main__":
    main()
