"""An auth manager with per-DAG permissions, which Airflow's simple auth manager does not have."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class OneDagAuthManager(SimpleAuthManager):
    """Lets the user `guest` read only the DAG `compass_leaderboard`."""

    def is_authorized_dag(self, *, user, details=None, **kwargs):
        if user.get_name() == "guest" and details and details.id != "compass_leaderboard":
            return False
        return super().is_authorized_dag(user=user, details=details, **kwargs)
