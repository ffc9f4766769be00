"""What a run tells its user: a verdict, and a page that backs it."""
