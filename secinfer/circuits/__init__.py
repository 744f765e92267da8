"""Boolean circuits, written once for any wire that has `^`, `&` and `~`: shares, labels or plain bits."""
