"""Tries every conjunction of conditions on a table's columns, by counting cubes."""
