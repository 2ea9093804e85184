"""XLNet, its tokenizers and its files."""
