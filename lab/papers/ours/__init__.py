"""The product's schemes beside the papers' baselines, all on the exact model."""
