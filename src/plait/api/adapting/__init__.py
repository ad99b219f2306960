"""Keeps a framework's step compiled when a line of the user's needs the values of its tensors."""
