"""Our Triton kernels, and `matmul` and `conv2d`, which choose among them and the vendor library."""
