"""The search for the quickest launch, its stored results, and baselines."""
