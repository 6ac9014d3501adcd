"""The small tier: tasks of seconds, which show a fault quickly and say little about real size."""
