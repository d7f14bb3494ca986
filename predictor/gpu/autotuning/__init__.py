"""The decorator that stands in for `triton.autotune`."""
