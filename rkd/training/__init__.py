"""What every training shares: settings, devices, workers, checkpoints and pretraining."""
