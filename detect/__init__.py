"""Feature files to timed, labelled segments."""
