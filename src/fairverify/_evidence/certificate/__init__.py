"""Certificates: the writer, and a checker that shares no reasoning with it."""
