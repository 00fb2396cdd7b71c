"""A scorer gets the reply, the reference and the dataset's row."""


def mentions_answer(response, reference, row):
    """The reference is the right option's letter, which is also the name of its column."""
    return row[reference].casefold() in response.casefold()
