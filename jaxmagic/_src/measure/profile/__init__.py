"""The live JAX profile: the trace, and what the calling thread did meanwhile."""
