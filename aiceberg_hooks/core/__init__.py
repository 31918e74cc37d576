"""Data types and utilities for all other packages. It imports none of them."""
