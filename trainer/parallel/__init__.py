"""Running one job as several processes: launch, the process mesh, DDP and AlexNet's split."""
