"""Linear measurement models: operators, noise, and the measurement that joins them."""
