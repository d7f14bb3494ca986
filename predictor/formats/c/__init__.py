"""A C header that picks configs with no dependency."""
