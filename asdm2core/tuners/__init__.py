"""What sets the step size: `slope` in the default, and `hypergradient` in the paper's presets."""
