"""Detectors that run a machine-learning model."""
