"""Gives the spellings of one computation one form."""
