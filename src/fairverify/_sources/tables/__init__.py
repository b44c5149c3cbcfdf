"""Reading tables and typing their columns."""
