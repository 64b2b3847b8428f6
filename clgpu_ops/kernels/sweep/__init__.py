"""The search behind `--sweep`: which cases to run, how to shrink a failure, and what failures have in common."""
