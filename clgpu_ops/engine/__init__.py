"""Takes a graph from lowering to its report: runs, tunes, times and checks it."""
