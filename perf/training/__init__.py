"""What each wire does to real training. perf/wires runs it."""
