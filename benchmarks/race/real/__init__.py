"""The real-size tier: tasks of 0.3 to 23 million trained parameters, and larger ones on a GPU."""
