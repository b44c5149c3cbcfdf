"""Proved rates for models whose terms each read one or two independent variables."""
