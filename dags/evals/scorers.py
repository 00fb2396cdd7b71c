"""A scorer gets the reply, the reference and the dataset's row."""


def mentions_answer(response, reference, row):
    """Checks that the reply names the right option. The reference is its letter, and so the name of its column."""
    return row[reference].casefold() in response.casefold()
