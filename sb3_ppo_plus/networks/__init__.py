"""The modules that a policy is composed of."""
