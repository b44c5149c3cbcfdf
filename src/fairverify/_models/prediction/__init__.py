"""Running a model on many rows of cells."""
