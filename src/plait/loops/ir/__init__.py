"""Structured loops over arrays in memory."""
