"""What compiled programs need while they run: loading, threads, scratch memory and library calls."""
