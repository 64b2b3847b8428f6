"""What a kernel or a pipeline should compute: a function of the user's, or a built-in operator."""
