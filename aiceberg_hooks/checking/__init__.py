"""Evaluation of an event: the user's rules, then detectors, the engine and the policy."""
