"""The three families of kernels, general, cpu and gpu: which kernel takes which problem, and how it is launched."""
