"""Quad (after Harth-Kitzerow et al., ePrint 2024/386): four servers, of which one may cheat."""
