"""Running the user's PAT, reading its output, and comparing that with the exact values."""
