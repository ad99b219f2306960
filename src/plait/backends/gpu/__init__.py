"""Loop IR to kernels for NVIDIA's GPUs, and the host program that launches them."""
