"""The loop IR: kernels over flat memory, and the sequential program that launches them. It knows no CPU."""
