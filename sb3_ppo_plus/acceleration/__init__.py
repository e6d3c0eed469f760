"""Runs eager functions through ``torch.compile`` or as CUDA graphs."""
