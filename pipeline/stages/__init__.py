"""Plans and steps that several commands share."""
