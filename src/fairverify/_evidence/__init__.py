"""Evidence for others: certificates, exports and PAT."""
