"""Each queueing system's arithmetic, read from its own objects."""
