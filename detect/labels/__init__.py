"""Label and detection records, their validation, and training splits."""
