"""Training a prior: data sets, the input pipeline, augmentation, the loop and its monitor."""
