"""Where people come from: tables and population files."""
