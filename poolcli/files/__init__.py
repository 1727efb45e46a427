"""Reading and writing .npy files of any size. Nothing is ever unpickled."""
