"""The Python interface. It runs the command line's code, and `ctsde` exports its names."""
