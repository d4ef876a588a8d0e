"""One-off jobs: copies of a file's jobs that `trainstack run` submits, and that are no part of a stack."""
