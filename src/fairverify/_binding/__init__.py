"""Matching a model's inputs and the user's options to a table's columns."""
