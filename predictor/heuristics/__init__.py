"""Hand-written pickers: the baseline and the fallback."""
