"""The public functions. Each is a signature, a docstring and a spec; `dispatch` runs that on the caller's array."""
