"""The schedule for a GPU: what it runs, and how its threads share that."""
