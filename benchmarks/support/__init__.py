"""What the scripts share. Each script is the method of one claim in docs/results.md."""
