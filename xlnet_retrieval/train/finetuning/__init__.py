"""Contrastive training of the encoder, segment by segment with memory."""
