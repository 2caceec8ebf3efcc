"""Tap tables: the one place that knows the conventions of pooling and resizing.

Each builder is a pure function of hashable arguments, which is what lets plans cache its result. With
``outputs=`` it builds only that range of the table's rows.
"""
