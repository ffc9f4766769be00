"""Public data sets by name, and generated graphs."""
