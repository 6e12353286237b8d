"""Batches, targets, losses and the training loop."""
