"""Training the KNRM ranker, with the encoder frozen."""
