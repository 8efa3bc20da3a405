"""One module for each command, each with a `run(config)`. Only these print results."""
