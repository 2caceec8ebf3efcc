"""Compiling, uploading and launching."""
