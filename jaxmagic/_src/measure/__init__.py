"""Code that touches live JAX and torch, and returns records."""
