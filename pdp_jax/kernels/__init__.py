"""The pure `init`, `step` and `grow` of each method and kind of data, as the driver runs them."""
