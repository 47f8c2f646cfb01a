"""The driver, and the two methods that use it."""
