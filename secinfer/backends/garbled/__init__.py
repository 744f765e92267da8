"""Dash's one-round garbled inference, on Boolean labels and ABLE's labels modulo 2^k."""
