"""Adapters for other libraries. Each but scikit-learn's needs the extra of its own name."""
