"""Triton: its meta-parameters, and the timings in its cache."""
