"""Graph IR to graph IR: runs loops on whole arrays, in tiles, or on several threads."""
