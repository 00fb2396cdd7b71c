"""Compatibility with OpenCompass: reading its configs and run folders, and writing results in its layout.

The stages never import this package. `listener.OpenCompassFiles` hears from them when a run is summarized.
"""
