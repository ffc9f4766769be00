"""Latency, load and accuracy measurement."""
