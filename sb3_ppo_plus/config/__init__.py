"""Requested settings, their validation, and the values that automatic settings resolve to."""
