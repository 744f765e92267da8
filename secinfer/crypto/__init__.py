"""The generator, and the parameters that security rests on."""
