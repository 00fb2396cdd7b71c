"""Environments: what plays a sample with a model over many steps, with tools and perhaps a simulated user."""
