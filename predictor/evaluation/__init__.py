"""Scoring pickers on problems that they never saw."""
