"""Speed beside the peers, measured side by side. `python -m benchmarks` runs them all."""
