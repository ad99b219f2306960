"""The back end for CPUs: vectors, threads and the matmul routine."""
