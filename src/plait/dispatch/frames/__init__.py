"""Python runs the frame of a function that cannot be compiled whole, and pieces of it are compiled."""
