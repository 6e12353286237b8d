"""Videos to feature files."""
