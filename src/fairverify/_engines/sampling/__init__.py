"""Bounds from random draws, which are wrong with no more than a stated chance."""
