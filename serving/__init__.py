"""What answers: the model contract, the registry, the server and its client."""
