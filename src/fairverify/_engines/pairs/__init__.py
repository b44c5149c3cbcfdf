"""The search for a refused input and an accepted one that differ only in some variables."""
