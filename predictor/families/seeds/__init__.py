"""The seed heuristic and its tables: the baseline and the fallback."""
