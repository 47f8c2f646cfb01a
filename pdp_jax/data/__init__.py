"""From the user's tables and documents to what the kernels take."""
