"""What each rank runs: `partition_ranks.py MESH REPORTS NAME...` reports each case on a line."""

import faulthandler
import json
import sys
import time
import traceback
from pathlib import Path


def wait_for_all(mesh):
    """Sleeping, since a rank that waits inside MPI takes a core from one that is compiling."""
    if mesh.size > 1:
        from mpi4py import MPI

        request = MPI.COMM_WORLD.Ibarrier()
        while not request.Test():
            time.sleep(0.001)


def main(mesh_text, reports, *names):
    if mesh_text == "x=1,y=1":
        sys.modules["mpi4py"] = None
    import communication_cases  # noqa: F401
    import partition_cases

    import plait
    from plait.mesh.world import rank_in

    faulthandler.enable()
    mesh = plait.Mesh.parse(mesh_text)
    with Path(reports, f"{rank_in(mesh)}.jsonl").open("w") as report:
        for name in names:
            started, failure = time.perf_counter(), None
            try:
                partition_cases.run(name, mesh)
            except Exception:
                failure = traceback.format_exc()
            print(json.dumps([name, failure, time.perf_counter() - started]), file=report, flush=True)
            wait_for_all(mesh)


if __name__ == "__main__":
    main(*sys.argv[1:])
