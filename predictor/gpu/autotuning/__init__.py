"""Standing in for `triton.autotune`: for all kernels with `enable`, or for one with the decorator."""
