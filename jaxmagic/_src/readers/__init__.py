"""Pure readers that turn traces, HLO and tables into records."""
