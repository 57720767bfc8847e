"""Where experience comes from, and where it is kept."""
