"""Helpers, fake servers and subprocess scripts that the tests share."""
