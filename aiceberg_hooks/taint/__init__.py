"""Taint tracking for the action gate: provenance of values, and the analysis of calls and URLs."""
