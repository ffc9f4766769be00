"""GNN encoders, their training, the samplers and the self-supervised initialisers."""
