"""Writes new leaf values into a copy of a model, in its library's own format."""
