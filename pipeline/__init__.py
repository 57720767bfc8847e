"""What a schedule runs: the stages, the evaluation, the reports and the gate."""
