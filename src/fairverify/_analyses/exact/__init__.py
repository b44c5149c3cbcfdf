"""`exact`: proves each group's rates under some populations, and holds them against limits."""
