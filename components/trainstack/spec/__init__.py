"""The cluster file: its models, its includes, and what identifies a run."""
