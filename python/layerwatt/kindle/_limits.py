"""Upper limits on the size of a configuration. docs/kindle.md states the same figures."""

FILE_BYTES = 2**18
VALUES = 100_000  # With aliases, fragments and their arguments written out.
NESTING = 32
FRAGMENT_NESTING = 16
BLOCKS = 4096  # Rows times their repeats, those of fragments included.
ROW_LAYERS = 256  # The transformer or recurrent layers in one row.
MODULES = 50_000
WEIGHTS = 2**31  # The elements of all parameters and buffers.
ELEMENTS = 2**28  # In one sample of the input, or of a row's output.
