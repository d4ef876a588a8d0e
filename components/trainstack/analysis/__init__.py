"""Whether a job can start: gangs, packing, admission over time, and the rules about any job."""
