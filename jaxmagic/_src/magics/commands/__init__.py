"""One file per magic, each with one subclass of `Magic`."""
