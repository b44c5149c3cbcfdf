"""One module per model format, each returning the IR."""
