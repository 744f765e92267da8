"""Trio (Harth-Kitzerow et al., ePrint 2024/386): three servers, of which one may be curious."""
