"""What changes between two plans, and the comment that says so on a pull request."""
