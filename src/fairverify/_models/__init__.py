"""Models: reading them, running them and writing them."""
