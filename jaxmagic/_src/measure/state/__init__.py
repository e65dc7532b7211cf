"""The parts of a snapshot of the user's state."""
