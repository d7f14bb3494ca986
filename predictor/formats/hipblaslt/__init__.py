"""hipBLASLt: its winners and sweeps as datasets, its override file, and the gaps in its grid."""
