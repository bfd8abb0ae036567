"""Watches a running job for `profile()`: module calls, backward passes, steps and input."""
