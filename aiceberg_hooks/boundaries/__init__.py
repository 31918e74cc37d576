"""One module for each boundary: it turns messages into content items, and applies the outcome."""
