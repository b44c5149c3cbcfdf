"""Engines turn a model and a population into rates."""
