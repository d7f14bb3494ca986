"""Making datasets: which problems and configs to time, in what order, and where."""
