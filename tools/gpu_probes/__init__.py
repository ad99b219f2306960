"""Experiments on an NVIDIA GPU for the design of a back end. docs/gpu.md has what they showed."""
