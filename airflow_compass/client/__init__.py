"""The one way to ask a model, for evaluated models and judges alike."""
