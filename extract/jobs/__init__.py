"""Planning and executing extraction."""
