"""A device on a phone or a board: the ways to reach it, the agent that runs there, and our side of their talk."""
