"""Teachers. A teacher is anything that fits on folds, and whose models then answer a batch."""
