"""From a trained detector's outputs to ranked segments."""
