"""Adding up the tokens and seconds that replies took."""

from collections import Counter

from airflow_compass.records import Judgment, Reply


def add_usage(sums: Counter[str], run_name: str, reply: Reply | Judgment) -> None:
    """Add one reply to the sums. One that another run paid for counts under the keys that start with `cached_`."""
    # A judge's unreadable reply has an error, but was paid for too.
    was_paid_for = reply.run is not None if isinstance(reply, Judgment) else reply.error is None
    if not was_paid_for:
        return
    prefix = "" if reply.run == run_name else "cached_"
    sums[prefix + "replies"] += 1
    sums[prefix + "prompt_tokens"] += reply.prompt_tokens or 0
    sums[prefix + "reply_tokens"] += reply.reply_tokens or 0
    if reply.prompt_tokens is None:
        sums["unmetered"] += 1
    if reply.seconds is not None:
        sums["timed"] += 1
        sums["microseconds"] += round(1e6 * reply.seconds)
