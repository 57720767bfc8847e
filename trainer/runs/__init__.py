"""A run that survives: its folder, plan, checkpoints and metrics. Builds the loop's parts."""
