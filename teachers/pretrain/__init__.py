"""Self-supervised initialisers: each is an objective over the shared encoder and loop."""
