"""The programs as hand-written Numba loops, threaded wherever a step is long enough to share.

Loops are fused and reordered to run along rows. Inner indices start from 0 on sliced rows where they can,
since an index that is never negative spares Numba its wrap-around test and lets the loop vectorise.
"""

from numba import njit

serial = njit(fastmath=True, error_model="numpy", cache=True)
parallel = njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
