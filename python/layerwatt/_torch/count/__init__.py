"""`count()`: runs a copy of a model once, and counts its MACs and memory."""
