"""The suites, in the order of docs/performance.md. To add one, write its module and list it here.

A suite's docstring opens its section, so it gives the method and no measured figure. The module has:

- `TITLE`, and `CASES`, which names its rows;
- `RUNS` and `implementation(run, case)`, where `CASES` maps each name to a `Case`; or else
  `measure(names, peers, time_limit)`, which returns `{Run: {name: Measurement}}`, as `run_each_afresh` does;
- `section(names, results)`, which yields blocks of Markdown from `report.py`. Any result may be absent.

It may also have:

- `headlines(results)`, which yields `(work, result)` for the README's table;
- `applies(run, name)`, to leave cells out, and `TIME_LIMIT`, in seconds for each cell;
- `UNTIMED_RUNS`, which make only a first call, and `EAGER_PEERS`, whose compilers need not be started;
- `machine_rates(names, scale)`, whose measurements become the results of `limits.MACHINE`.
"""

import inspect

from . import (
    applications,
    attention,
    compiling,
    exported,
    gradients,
    kernels,
    precision,
    programs,
    report,
    scientific,
    sharding,
    solvers,
    sparse,
    spellings,
    training,
)

SUITES = {
    "scientific": scientific,
    "spellings": spellings,
    "kernels": kernels,
    "programs": programs,
    "applications": applications,
    "gradients": gradients,
    "solvers": solvers,
    "sparse": sparse,
    "training": training,
    "attention": attention,
    "compiling": compiling,
    "exported": exported,
    "precision": precision,
    "sharding": sharding,
}


def markdown(title, names, results):
    suite = SUITES[title]
    opening = f"## {suite.TITLE}", f"`make bench ARGS={title}`. {inspect.getdoc(suite)}"
    return "\n\n".join(filter(None, (*opening, *suite.section(names, results), report.failures(results))))
