"""fedagg beside Flower, NVIDIA FLARE and the hardware. bench/compare runs it.

The command (`__main__`) runs each of `groups` in a process of its own, under `supervisor`'s limits. A group
works through a `Lab`, starts the C benchmarks or the programs in `roles`, and records figures under dotted
keys. `table` makes ratios of those figures, and `report` and `plot` show them.
"""
