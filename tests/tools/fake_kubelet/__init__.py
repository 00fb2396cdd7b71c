"""A stand-in for the kubelet, for tests: it runs the pods bound to two fake nodes as host processes.

Images are ignored. A container sees the system folders and those given with --expose, read-only, plus its
volumes, and is PID 1 of its own namespace. It shares the host's network, so this is no security boundary.
"""
