"""What loops touch, and how much work they are."""
