"""`benchmark()` and `isolate()`: times copies of a model, or of its layers, in a loop."""
