"""Deep Q-learning: the learner, its schedules and the loop."""
