"""The loop IR, what can be proved of it, the ways to change it, and the choice among those."""
