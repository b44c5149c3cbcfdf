"""The command line, made from the public functions."""
