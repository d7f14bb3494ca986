"""MIOpen's perf-db: the winning kernels of its implicit-GEMM convs, with no times. Checked against its source only."""
