"""A compiled model as a folder of files: a public part, and each role's weights apart."""
