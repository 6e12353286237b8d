"""Feature files, their recipes and their timelines. This package imports neither torch nor av."""
