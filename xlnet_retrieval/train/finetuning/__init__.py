"""Contrastive training of the encoder, through the walk."""
