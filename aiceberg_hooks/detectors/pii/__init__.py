"""Rule-based detection of personal data."""
