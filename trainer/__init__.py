"""What learns: environments, DQN, the classic methods and the exporter."""
