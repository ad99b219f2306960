"""Graph IR to loop IR: what is stored, in which order, and what is fused."""
