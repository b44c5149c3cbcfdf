"""Population files: how they are read, and the rows that stand in for their people."""
