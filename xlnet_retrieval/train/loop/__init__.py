"""The one training loop. `task.Task` is what it trains, and `trainer.train` runs it."""
