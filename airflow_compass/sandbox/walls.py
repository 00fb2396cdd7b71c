"""What a process does to confine itself for good, with no privilege: Landlock for files, seccomp for the rest.

The supervisor loads this file alone, so it imports only the standard library.
"""

import ctypes
import errno
import os
import struct
import sys

_libc = ctypes.CDLL(None, use_errno=True)

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# Each call's number on x86-64 and on Arm64. Those from 424 on are the same everywhere.
_CALLS = {
    "open": (2, None), "openat": (257, 56), "ioctl": (16, 29), "fcntl": (72, 25), "socketpair": (53, 199),
    "clone": (56, 220), "fork": (57, None), "vfork": (58, None), "prlimit64": (302, 261), "seccomp": (317, 277),
    "kill": (62, 129), "tgkill": (234, 131), "capset": (126, 91),
}  # fmt: skip
_REFUSED = {
    "socket": (41, 198), "connect": (42, 203), "bind": (49, 200), "ptrace": (101, 117), "tkill": (200, 130),
    "process_vm_readv": (310, 270), "process_vm_writev": (311, 271), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "setsid": (112, 157), "setpgid": (109, 154), "setpriority": (141, 140),
    "sched_setaffinity": (203, 122), "sched_setparam": (142, 118), "sched_setscheduler": (144, 119),
    "sched_setattr": (314, 274), "ioprio_set": (251, 30), "migrate_pages": (256, 238), "move_pages": (279, 239),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219), "bpf": (321, 280), "syslog": (103, 116),
    "perf_event_open": (298, 241), "userfaultfd": (323, 282), "unshare": (272, 97), "setns": (308, 268),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semget": (64, 190), "semop": (65, 193),
    "semctl": (66, 191), "semtimedop": (220, 192), "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188),
    "msgctl": (71, 187), "mq_open": (240, 180), "mq_unlink": (241, 181), "memfd_create": (319, 279),
    "inotify_add_watch": (254, 27), "fanotify_init": (300, 262), "fallocate": (285, 47), "truncate": (76, 45),
    "chown": (92, None), "lchown": (94, None), "fchown": (93, 55), "fchownat": (260, 54), "setxattr": (188, 5),
    "lsetxattr": (189, 6), "fsetxattr": (190, 7), "removexattr": (197, 14), "lremovexattr": (198, 15),
    "fremovexattr": (199, 16), "getxattr": (191, 8), "lgetxattr": (192, 9),
}  # fmt: skip
# Landlock does not guard a file's mode and times. Copying a file sets them, so these succeed and do nothing.
_IGNORED = {
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "utime": (132, None), "utimes": (235, None),
    "futimesat": (261, None), "utimensat": (280, 88),
}  # fmt: skip
_FIRST_NEW_CALL = 424
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIRECTORY = 1, 2, 4, 8
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO, _ASK_SUPERVISOR, _KILL = 0x7FFF0000, 0x50000, 0x7FC00000, 0x80000000
_NO_NEW_PRIVILEGES, _NEW_LISTENER = 38, 8
_NEW_NAMESPACES = 0x7E020000
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
_HARMLESS_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
_SET_OWNER = (8, 15)

Instruction = tuple[int, int, int, int]


def supports_filter() -> bool:
    return sys.platform == "linux" and os.uname().machine in _ARCHITECTURES and sys.maxsize > 2**32


def landlock_version() -> int:
    try:
        return _call(_CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def number_of(name: str) -> int | None:
    return (_CALLS | _REFUSED | _IGNORED)[name][_ARCHITECTURES[os.uname().machine][0]]


def prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl")


def drop_privileges() -> None:
    prctl(_NO_NEW_PRIVILEGES, 1)
    _call(number_of("capset"), struct.pack("Ii", 0x20080522, 0), bytes(24))


def confine_files(readable: list[str], folder: str) -> None:
    rights = {1: 13, 2: 14}.get(landlock_version(), 15)
    everything = 2**rights - 1
    ruleset = _call(_CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    rules = {path: _EXECUTE | _READ_FILE | _READ_DIRECTORY * os.path.isdir(path) for path in readable}  # noqa: PTH112
    rules |= {"/dev/null": _READ_FILE | _WRITE_FILE, "/dev/zero": _READ_FILE, "/dev/urandom": _READ_FILE}
    for path, allowed in (rules | {folder: everything}).items():
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, os.open(path, os.O_PATH)), 0)
    _call(_RESTRICT_SELF, ruleset, 0)


def filter_calls() -> int:
    """Returns the descriptor on which the supervisor is asked about new tasks and signals."""
    refuse = _ERRNO | errno.EPERM
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine][1]), (_RETURN, 0, 0, _KILL)]
    # The C library falls back from newer calls, such as clone3 and openat2, whose arguments a filter cannot see.
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _FIRST_NEW_CALL), (_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    # Before its third version, Landlock lets a file that is opened for reading be truncated.
    truncating = os.O_ACCMODE | os.O_TRUNC, [os.O_TRUNC, os.O_ACCMODE | os.O_TRUNC], refuse, _ALLOW
    rules = {name: [(_RETURN, 0, 0, refuse)] for name in _REFUSED}
    rules |= {name: [(_RETURN, 0, 0, _ERRNO)] for name in _IGNORED}
    rules |= {name: [(_RETURN, 0, 0, _ASK_SUPERVISOR)] for name in ("fork", "vfork", "kill", "tgkill")}
    rules |= {
        "clone": _by_argument(0, _NEW_NAMESPACES, [0], _ASK_SUPERVISOR, refuse),
        "open": _by_argument(1, *truncating),
        "openat": _by_argument(2, *truncating),
        "ioctl": _by_argument(1, 0xFFFFFFFF, list(_HARMLESS_IOCTLS), _ALLOW, _ERRNO | errno.ENOTTY),
        "fcntl": _by_argument(1, 0xFFFFFFFF, list(_SET_OWNER), refuse, _ALLOW),
        # Only streams, since a datagram can be sent to any socket's path.
        "socketpair": _by_argument(1, 0xF, [1], _ALLOW, refuse),
        "prlimit64": _by_argument(0, 0xFFFFFFFF, [0], _ALLOW, refuse),
        "seccomp": [(_RETURN, 0, 0, refuse)],
    }
    for name, rule in rules.items():
        if (number := number_of(name)) is not None:
            program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    return _call(number_of("seccomp"), 1, _NEW_LISTENER, struct.pack("HP", len(program), ctypes.addressof(code)))


def _by_argument(position: int, mask: int, values: list[int], if_among: int, otherwise: int) -> list[Instruction]:
    tests = [(_IF_EQUAL, len(values) - done, 0, value) for done, value in enumerate(values)]
    verdicts = [(_RETURN, 0, 0, otherwise), (_RETURN, 0, 0, if_among)]
    return [(_LOAD, 0, 0, 16 + 8 * position), (_AND, 0, 0, mask), *tests, *verdicts]


def _call(number: int | None, *arguments: int | bytes) -> int:
    result: int = _libc.syscall(number, *(ctypes.c_long(own) if isinstance(own, int) else own for own in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {number}: {os.strerror(ctypes.get_errno())}")
    return result
