"""Binds a model to a population file. Start reading at `problem.py`."""
