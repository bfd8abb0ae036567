"""Implements `tune()`: tries changes on copies of a model, and measures what each saves."""
