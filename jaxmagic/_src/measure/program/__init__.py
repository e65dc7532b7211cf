"""Gets the programs of a call or a cell, and describes them."""
