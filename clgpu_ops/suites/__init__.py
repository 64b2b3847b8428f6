"""Suite files, and their results as JUnit XML."""
