"""What JAX runs on, and how it is set up."""
