"""One module for each hook. No other package refers to a hook by name."""
