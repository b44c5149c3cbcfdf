"""The experiments of the FairVerify paper, run through the public API."""
