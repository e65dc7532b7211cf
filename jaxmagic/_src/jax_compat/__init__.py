"""The only home of private JAX names and version checks."""
