"""The launch script, which stands in front of a training command."""

# With either status, the first line of the container's termination message says what the script saw.
# No signal gives them, and no common tool.
#: The script's exit status for a job that has shown no `progress` within its limit.
HUNG_STATUS = 211
#: Its exit status for a pod that was stopped after its node had run out of disk or memory.
EXHAUSTED_STATUS = 212
