"""Compare designs on the training and validation classes, without scoring any test class."""
