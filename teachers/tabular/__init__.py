"""Teachers for tables: networks that hear neighbours' labels, and boosted trees."""
