"""Atomic writes, and migrations from earlier format versions."""
