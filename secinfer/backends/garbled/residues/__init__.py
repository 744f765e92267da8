"""Residue (CRT) wires: Dash's gadgets, and ABLE's conversions between residues and bits."""
