"""The public transformations. Each captures its function into a block, and has a pass rewrite that block."""
