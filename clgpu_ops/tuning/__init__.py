"""Speed: the timer, the tuner and its stored results, and baselines."""
