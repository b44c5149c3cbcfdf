"""What a command must know about whoever is running it."""

# Whether this process is the `fairverify` program, and not a user's that imports the library.
is_ours = False
