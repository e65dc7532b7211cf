"""What a report holds: frozen dataclasses of plain values and NumPy columns."""
