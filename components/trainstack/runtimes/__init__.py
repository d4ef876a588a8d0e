"""From a recipe or a spec of the user's own to the runtime that a job runs on."""
