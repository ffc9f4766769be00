"""Scoring files of rows with a saved student."""
