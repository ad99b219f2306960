"""Chooses transforms, from the machine and the likely sizes."""
