"""The pcGAN paper's tables and figures, from the experiments in `experiments.toml`."""
