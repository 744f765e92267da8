"""The integer program, its simulator and its saved form."""
