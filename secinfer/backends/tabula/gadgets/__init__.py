"""The protocol's nonlinear parts. Each says how its material is made offline, and how it is used online."""
