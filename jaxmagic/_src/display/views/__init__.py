"""One module per report kind, each with `view(record) -> View`."""
