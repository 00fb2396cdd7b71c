"""The error for what the bridge cannot do."""


class RefusalError(Exception):
    """The task wants something that the bridge cannot give it, so another try would not help."""
