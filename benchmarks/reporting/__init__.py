"""Renders result files as the tables and figures of the docs."""
