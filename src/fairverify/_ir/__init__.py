"""The intermediate representation: frozen values, no I/O."""
