"""PD-Stega and its baselines, on the paper's LSTM."""
