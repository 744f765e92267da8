"""Dash's one-round garbled inference, on Boolean labels, residues and ABLE's labels modulo 2^k."""
