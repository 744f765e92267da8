"""Parties on separate hosts: the cluster file, the servers, the client, and prepared material on disk."""
