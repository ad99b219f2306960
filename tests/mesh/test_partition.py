"""One job for each mesh runs its cases, and each is reported as a test.

A case runs on one mesh, or under `make meshes` on all of them.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import communication_cases  # noqa: F401
import partition_cases
import pytest

import plait

HERE = Path(__file__).parent
MPIEXEC = Path(sys.executable).with_name("mpiexec")
IS_THOROUGH = "PLAIT_ALL_MESHES" in os.environ
SECONDS_PER_JOB = 600 if IS_THOROUGH else 120


def generated(first_seed, count):
    exact = (f"exact-{seed}" for seed in range(first_seed, first_seed + 6 * count))
    return [*exact, *(f"smooth-{seed}" for seed in range(first_seed, first_seed + count))]


if IS_THOROUGH:
    MESHES = ["x=1,y=1", "x=2,y=1", "x=3,y=1", "x=2,y=2"]
    NAMES = {mesh: [*partition_cases.CASES, *generated(100 * k, 2)] for k, mesh in enumerate(MESHES)}
else:
    NAMES = {
        "x=1,y=1": ["matmul_table", "relayouts", "writes", "sorts", *generated(0, 1)],
        "x=3,y=1": [x for x in partition_cases.CASES if x not in partition_cases.NEED_A_GRID],
        "x=2,y=2": [*sorted(partition_cases.NEED_A_GRID), *generated(300, 1)],
    }


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Gives a mesh's output, and for each rank the failure (or None) of each case that it finished."""
    finished = {}

    def job(mesh):
        if mesh not in finished:
            finished[mesh] = run_job(mesh, tmp_path_factory.mktemp("reports"))
        return finished[mesh]

    return job


def run_job(mesh, directory):
    size = plait.Mesh.parse(mesh).size
    if size > 1 and not MPIEXEC.exists():
        pytest.skip("there is no mpiexec beside this Python")
    launcher = [MPIEXEC, "-n", str(size)] if size > 1 else []
    command = [*launcher, sys.executable, HERE / "partition_ranks.py", mesh, directory, *NAMES[mesh]]
    path = os.pathsep.join(map(str, (HERE.parents[1] / "src", HERE.parent)))
    settings = {"PYTHONPATH": path, "PLAIT_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=SECONDS_PER_JOB)
        except subprocess.TimeoutExpired:
            process.terminate()  # unlike a kill, this lets mpiexec stop its ranks
            output = "timed out\n" + process.communicate()[0]
    files = [directory / f"{rank}.jsonl" for rank in range(size)]
    texts = [file.read_text() if file.exists() else "" for file in files]
    return output, [dict(json.loads(line)[:2] for line in text.splitlines()) for text in texts]


@pytest.mark.parametrize(("mesh", "name"), [(mesh, name) for mesh in NAMES for name in NAMES[mesh]])
def test_on_real_ranks(jobs, mesh, name):
    output, reports = jobs(mesh)
    for rank, report in enumerate(reports):
        failure = report.get(name, f"the job ended before this case did:\n{output}")
        if failure:
            pytest.fail(f"rank {rank}: {failure}", pytrace=False)
