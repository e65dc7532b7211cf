"""Pure rules that turn records into findings."""
