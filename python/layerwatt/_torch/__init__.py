"""All that touches PyTorch. `import layerwatt` loads none of it.

    capture/      watches a running job, for `profile()`
    count/        runs a copy of a model once, for `count()`
    bench/        times copies in a loop, for `benchmark()` and `isolate()`
    compat/       every private name of torch, probed
    patching.py   every attribute of a library that layerwatt replaces

The other files are shared by those. `bench` may start a profile; `capture` and `count` import
neither it nor each other.
"""
