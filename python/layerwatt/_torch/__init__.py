"""All that touches PyTorch. It is imported only when a profile starts."""
