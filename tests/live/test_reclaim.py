"""Reclaim under `plan --live`, on a made-up cluster: victims, and the edits that would expose a job."""
