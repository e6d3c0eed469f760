"""Raw actions: their distributions, and their transforms to and from the action space."""
