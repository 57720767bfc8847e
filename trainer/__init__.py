"""What learns: the games, DQN, the classic methods and the exporter."""
