"""Plans: memory and launches as plain data, and the executor that runs them on a device."""
