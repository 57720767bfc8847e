"""What goes live, and the upkeep of a home: the probe, the verdict, the gate, status and prune."""
