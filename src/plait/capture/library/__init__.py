"""Calls that compiled code makes back into libraries."""
