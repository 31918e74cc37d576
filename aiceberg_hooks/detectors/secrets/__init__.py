"""Rule-based detection of credentials."""
