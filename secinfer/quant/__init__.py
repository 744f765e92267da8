"""From a float graph to a plan: calibration, the choice of precision, and the range proof."""
