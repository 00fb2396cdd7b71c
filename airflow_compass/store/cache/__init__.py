"""Replies by content, as docs/cache.md describes. Losing or damaging a file of the cache only causes misses."""

from airflow_compass.store.cache.entries import Owner
from airflow_compass.store.cache.reply_cache import ReplyCache

__all__ = ["Owner", "ReplyCache"]
