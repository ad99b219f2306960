"""The graph IR: typed SSA with regions, immutable arrays, explicit buffers and symbolic sizes."""
