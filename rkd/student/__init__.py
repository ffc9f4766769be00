"""The student as data: its encoding, network, head, node store and saved format."""
