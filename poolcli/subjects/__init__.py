"""Someone's code behind one protocol: a Python function, C, or a program."""
