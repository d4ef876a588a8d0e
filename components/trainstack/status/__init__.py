"""What jobs are doing and have used: their state, their logs and their cost."""
