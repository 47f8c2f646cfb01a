"""Pictures of arrays. Each function returns a Matplotlib `Figure`, and shows nothing."""
