"""Fine-tuning a backbone to recognise the labelled actions."""
