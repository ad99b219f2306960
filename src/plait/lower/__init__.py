"""Graph IR to loop IR: what is stored, in which order, and what is fused.

The passes on the graph that only prepare for that are here too.
"""
