"""One module for each mode, and what they share: flags and a config in, files out."""
