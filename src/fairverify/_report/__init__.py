"""Results, and their rendering for people and programs."""
