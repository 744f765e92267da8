"""Garbled deployments whose garbler, input owners and result owner are separate parties."""
