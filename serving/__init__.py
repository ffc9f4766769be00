"""Triton repositories, starting the server, and the client."""
