"""Executes runs and stores their results, independently of any grid."""
