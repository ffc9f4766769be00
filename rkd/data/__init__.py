"""Graph input."""
