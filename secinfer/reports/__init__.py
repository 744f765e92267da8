"""What a compiled model gets right and what it will cost, found without running a protocol."""
