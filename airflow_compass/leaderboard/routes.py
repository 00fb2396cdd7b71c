"""Each page by its path. A page is a function that takes the site and its query parameters, and returns text."""

from collections.abc import Callable

from airflow_compass.leaderboard.board_pages import history_page, runs_page, scores_csv, scores_page
from airflow_compass.leaderboard.compare_pages import compare_page, flips_page
from airflow_compass.leaderboard.run_pages import overview_page, samples_page, shards_page

CSV = "scores.csv"

PAGES: dict[str, Callable[..., str]] = {
    "": scores_page,
    CSV: scores_csv,
    "history": history_page,
    "runs": runs_page,
    "run": overview_page,
    "shards": shards_page,
    "samples": samples_page,
    "compare": compare_page,
    "flips": flips_page,
}
