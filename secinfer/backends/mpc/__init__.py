"""Honest-majority secret sharing, after PIGEON (Harth-Kitzerow et al., PoPETs 2025)."""
