"""The values, the state and the control flow of a capture. It knows no function by name."""
