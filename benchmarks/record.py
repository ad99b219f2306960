"""One suite's measurements, as a JSON file."""

import json
from dataclasses import dataclass

from .case import Measurement, Run
from .machine import ROOT

FOLDER = ROOT / "build" / "benchmarks"


@dataclass
class Record:
    machine: dict
    commit: str
    # Every row and every peer was asked for, at the default settings.
    is_whole: bool
    seconds: float
    results: dict[Run, dict[str, Measurement]]

    def save(self, path):
        results = [
            {**run._asdict(), "rows": {name: _known_fields(found) for name, found in rows.items()}}
            for run, rows in self.results.items()
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(vars(self) | {"results": results}, indent=1, default=float), "utf-8")

    @classmethod
    def load(cls, path):
        fields = json.loads(path.read_text("utf-8"))
        results = {
            Run(run["peer"], run["mode"]): {name: Measurement(**found) for name, found in run["rows"].items()}
            for run in fields["results"]
        }
        return cls(**fields | {"results": results})


def _known_fields(measurement):
    return {name: value for name, value in vars(measurement).items() if value is not None}
