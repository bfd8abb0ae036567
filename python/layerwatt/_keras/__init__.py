"""What Keras needs on each backend, with every private name of Keras and TensorFlow.

layers.py          a model's layers and their own variables; it imports no framework
auto.py            what `layerwatt run` does once a script has imported Keras
torch_backend.py   the patches that make the torch backend an ordinary PyTorch job
tf_graph.py        the operators of a graph, with the shapes that one call gives them
tf_calls.py        the functions that a job called, and their work
tf_count.py        `count()` on TensorFlow
tf_steps.py        the callback that marks the steps of `fit` in a trace
tf_auto.py         the part of a job that is traced under `layerwatt run`
"""
