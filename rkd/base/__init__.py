"""What every other package shares: errors, arrays, atomic files, limits and compilation."""
