"""What a row hears, and the operation that serves it."""
