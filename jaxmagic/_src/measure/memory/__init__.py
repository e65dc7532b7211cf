"""Live arrays, who holds them, and what a piece of code does to memory."""
