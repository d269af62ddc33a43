"""NumPy's syntax and functions on values, said in the builder's methods."""
