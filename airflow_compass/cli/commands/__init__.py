"""The commands, a module each, with the functions `add_arguments` and `main`. A module's docstring is its help text.

Every command's module is imported to build the parser. So each imports the engine inside its functions, and `--help`
stays instant.
"""

RUN_HELP = "a run's folder or URL, or a work dir for its latest run"
