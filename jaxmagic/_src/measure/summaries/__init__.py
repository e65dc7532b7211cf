"""Turns the programs that a statement ran into plain summaries for the rules to read."""
