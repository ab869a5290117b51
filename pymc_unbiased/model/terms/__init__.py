"""Model terms that call a user's plain Python function."""
