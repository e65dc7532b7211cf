"""Timing a statement many times over, fairly and with its state kept safe."""
