"""Graph IR to graph IR."""
