"""The NumPy reference: pooling as it is defined, sharing no arithmetic with the kernels."""
