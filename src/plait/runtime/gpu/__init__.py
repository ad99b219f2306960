"""NVIDIA's driver and cuBLAS, arrays in a GPU's memory, and what one call keeps there."""
