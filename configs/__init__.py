"""Presets. `default.py` declares and explains every key."""
