"""Meshes, layouts and collectives: what ranks do together."""
