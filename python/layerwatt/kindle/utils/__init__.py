"""Helpers for custom kinds."""
