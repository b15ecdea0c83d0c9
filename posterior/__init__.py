"""From an observation to posterior samples. No config, file, log or progress bar is used here."""
