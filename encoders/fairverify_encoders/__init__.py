"""Printers from the IR to PCSP#, PRISM and SMT-LIB. Internal: use `fairverify.export`."""
