"""Preset systems, their generation, and the file format of data sets."""
