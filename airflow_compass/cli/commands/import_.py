"""Import OpenCompass's run folders as runs, for the leaderboard. The folders stay as they are."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="one of OpenCompass's run folders, or a work dir that holds some")
    add("-w", "--work-dir", help="where the new runs are stored (default: outputs/default)")
    add("--name", default="default", help="their leaderboard (default: %(default)s)")
    add(
        "--scorer",
        action="append",
        default=[],
        type=_parse_scorer,
        metavar="[DATASET=]SCORER",
        help="score again with this scorer; DATASET may hold wildcards (default: keep OpenCompass's verdicts)",
    )


def main(arguments: Namespace) -> int:
    from airflow_compass.cli.outcome import print_outcome
    from airflow_compass.errors import InputError
    from airflow_compass.opencompass.importing import import_run
    from airflow_compass.opencompass.reuse import is_opencompass_run
    from airflow_compass.opencompass.run_folders import OpenCompassRun
    from airflow_compass.results.reader import RunReader
    from airflow_compass.runners.local import DEFAULT_WORK_DIR, conclude
    from airflow_compass.store import Location, RunFolder, WorkDir

    # FOLDER is a run or a work dir. A work dir's runs are imported oldest first.
    candidates = [RunFolder(Location.of(arguments.folder)), *reversed(WorkDir(arguments.folder).runs())]
    folders = [folder for folder in candidates if is_opencompass_run(folder)]
    if not folders:
        raise InputError(f"{arguments.folder} holds no run of OpenCompass's. Give the folder that has predictions/.")
    work_dir = WorkDir(arguments.work_dir or DEFAULT_WORK_DIR)
    statuses = []
    for folder in folders:
        outcome = conclude(
            *import_run(OpenCompassRun(folder.location), work_dir, arguments.name, dict(arguments.scorer))
        )
        statuses.append(print_outcome(RunReader(outcome.run)))
    return max(statuses)


def _parse_scorer(text: str) -> tuple[str, str]:
    """Split [DATASET=]SCORER into a pattern of dataset names and a scorer."""
    pattern, _, scorer = text.rpartition("=")
    return pattern or "*", scorer
