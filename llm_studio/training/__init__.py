"""The plan, the step, the loop, checkpoints, and launching a run's processes."""
