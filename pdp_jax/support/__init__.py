"""Checks of arguments, limits of the machine, files and warnings."""
