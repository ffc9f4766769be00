"""The state folder: the log and the snapshots by which a served memory outlives its server."""
