"""Graph IR to graph IR: automatic mixed precision, by painting the graph."""
