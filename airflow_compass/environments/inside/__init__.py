"""What runs in the processes of a user's environment. It imports little, since each episode is a fork."""
