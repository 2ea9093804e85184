"""Pretraining on plain text, from the tokenizer to the exported model. `run` ties it together."""
