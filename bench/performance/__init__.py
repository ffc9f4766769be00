"""Every figure on the performance page. It runs from a checkout, and is not in the wheel."""
