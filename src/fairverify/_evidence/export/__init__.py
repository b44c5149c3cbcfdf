"""Models for other tools, written to a folder with a manifest of the exact answers."""
