"""Datasets in memory and on disk, and the tables that users bring."""
