"""IREE: tuning specs, its tuner's logs, and its compiler as an oracle."""
