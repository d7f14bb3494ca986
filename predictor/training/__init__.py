"""Making models and seed tables from datasets."""
