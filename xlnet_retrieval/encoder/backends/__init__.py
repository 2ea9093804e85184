"""Running the model on a block of tokens."""
