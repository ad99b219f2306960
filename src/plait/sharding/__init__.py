"""Arrays laid out over MPI ranks, and the pass that turns a global graph into one rank's share of it."""
