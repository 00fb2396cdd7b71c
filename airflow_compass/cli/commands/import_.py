"""Make runs of ours from OpenCompass's run folders, for the leaderboard. The folders stay as they are."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="a run folder of OpenCompass's, or a work dir of such")
    add("-w", "--work-dir", help="where the new runs are stored (default: outputs/default)")
    add("--name", default="default", help="their leaderboard (default: %(default)s)")
    scorer = "score again with this scorer of ours; DATASET may hold wildcards (default: keep OpenCompass's verdicts)"
    add("--scorer", action="append", default=[], metavar="[DATASET=]SCORER", help=scorer)


def main(arguments: Namespace) -> int:
    from airflow_compass.cli.outcome import show
    from airflow_compass.errors import InputError
    from airflow_compass.opencompass.importing import import_run
    from airflow_compass.opencompass.reuse import is_foreign
    from airflow_compass.opencompass.run_folders import ForeignRun
    from airflow_compass.runners.local import DEFAULT_WORK_DIR, conclude
    from airflow_compass.store import Location, RunFolder, WorkDir

    candidates = [RunFolder(Location.of(arguments.folder)), *reversed(WorkDir(arguments.folder).runs())]
    if not (found := list(filter(is_foreign, candidates))):
        raise InputError(f"{arguments.folder} holds no run of OpenCompass's. Give the folder that has predictions/.")
    scorers = {pattern or "*": name for pattern, _, name in (text.rpartition("=") for text in arguments.scorer)}
    runs, status = WorkDir(arguments.work_dir or DEFAULT_WORK_DIR), 0
    for folder in found:
        outcome = conclude(*import_run(ForeignRun(folder.location), runs, arguments.name, scorers))
        status = max(status, show(outcome.run))
    return status
