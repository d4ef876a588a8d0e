"""Which change would lose a run or its data, or repeat a run. Pure: the cluster comes as a snapshot."""
