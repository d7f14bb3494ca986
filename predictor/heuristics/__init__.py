"""Pickers that need no model: the baseline and the fallback."""
