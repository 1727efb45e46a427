"""Which kernel takes which problem, and how it is launched."""
