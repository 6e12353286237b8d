"""Extraction on several devices or on a Slurm cluster."""
