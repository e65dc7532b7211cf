"""The public functions, one file per capability. The magics call the same code."""
