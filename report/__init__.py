"""Figures and the HTML page, made from arrays and numbers."""
