"""`rkd bench performance`: every figure on the performance page, resumable by measurement."""
