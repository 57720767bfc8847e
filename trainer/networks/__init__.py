"""The Q-network: preprocessing, a torso and a head."""
