"""What a model is. `scorer.py` follows one pick through the shortlist, the features and the trees."""
