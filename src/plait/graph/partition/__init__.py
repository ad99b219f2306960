"""Turns a program on whole arrays into one rank's share of it."""
