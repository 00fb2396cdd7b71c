"""What a process does to confine itself for good, with no privilege: Landlock for files, seccomp for the rest.

The supervisor loads this file alone, so it imports only the standard library.
"""

import ctypes
import errno
import os
import struct
import sys

_libc = ctypes.CDLL(None, use_errno=True)

# Each machine's place in the pairs below, and the number by which seccomp knows it.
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
# Landlock's calls, and its rights to a file.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIRECTORY = 1, 2, 4, 8
# BPF's instructions, and what a seccomp filter may return.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO, _ASK_SUPERVISOR, _KILL = 0x7FFF0000, 0x50000, 0x7FC00000, 0x80000000
_NO_NEW_PRIVILEGES, _NEW_LISTENER = 38, 8
_NEW_NAMESPACES = 0x7E020000
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
_HARMLESS_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
# F_SETOWN and F_SETOWN_EX, with which the kernel would signal another process.
_SET_OWNER = (8, 15)
_REFUSE = _ERRNO | errno.EPERM
# Offsets in the kernel's struct seccomp_data.
_CALL_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_CAPABILITY_VERSION = 0x20080522

Instruction = tuple[int, int, int, int]
"""The operation, how many instructions to skip if it is true and if it is false, and the operand."""


def supports_filter() -> bool:
    """Whether the numbers of this machine's system calls are known here."""
    return sys.platform == "linux" and os.uname().machine in _ARCHITECTURES and sys.maxsize > 2**32


def landlock_version() -> int:
    """Return the version of the kernel's Landlock, or 0 if it has none."""
    try:
        return _system_call(_CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def call_number(name: str) -> int | None:
    """Return a system call's number on this machine, or None if the machine lacks the call."""
    position, _ = _ARCHITECTURES[os.uname().machine]
    return (_CALLS | _REFUSED | _IGNORED)[name][position]


def prctl(option: int, value: int) -> None:
    """Set one of the process's options."""
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl")


def drop_privileges() -> None:
    """Give up all capabilities, and every way to gain new ones."""
    prctl(_NO_NEW_PRIVILEGES, 1)
    _system_call(call_number("capset"), struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def confine_files(readable: list[str], folder: str) -> None:
    """Allow only reading and running what is under `readable`, three harmless devices, and anything in `folder`."""
    # Landlock's second and third versions each added a right.
    right_count = {1: 13, 2: 14}.get(landlock_version(), 15)
    all_rights = 2**right_count - 1
    rights = {}
    for path in readable:
        rights[path] = _EXECUTE | _READ_FILE
        if os.path.isdir(path):  # noqa: PTH112
            rights[path] |= _READ_DIRECTORY
    rights |= {"/dev/null": _READ_FILE | _WRITE_FILE, "/dev/zero": _READ_FILE, "/dev/urandom": _READ_FILE}
    rights[folder] = all_rights
    ruleset = _system_call(_CREATE_RULESET, struct.pack("Q", all_rights), 8, 0)
    for path, allowed in rights.items():
        _system_call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, os.open(path, os.O_PATH)), 0)
    _system_call(_RESTRICT_SELF, ruleset, 0)


def filter_calls() -> int:
    """Install the seccomp filter. Returns the descriptor on which the supervisor is asked about tasks and signals."""
    program = _filter_program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return _system_call(call_number("seccomp"), 1, _NEW_LISTENER, header)


def _filter_program() -> list[Instruction]:
    _, architecture = _ARCHITECTURES[os.uname().machine]
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _return(_KILL)]
    # The C library falls back from newer calls, such as clone3 and openat2, whose arguments a filter cannot see.
    program += [(_LOAD, 0, 0, _CALL_NUMBER), (_IF_AT_LEAST, 0, 1, _FIRST_NEW_CALL), _return(_ERRNO | errno.ENOSYS)]
    for name, rule in _rules().items():
        number = call_number(name)
        if number is not None:
            program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    return [*program, _return(_ALLOW)]


def _rules() -> dict[str, list[Instruction]]:
    """Return the instructions that decide each system call that is not simply allowed."""
    # Before its third version, Landlock lets a file that is opened for reading be truncated.
    open_flags = os.O_ACCMODE | os.O_TRUNC
    truncating_without_writing = (os.O_TRUNC, os.O_ACCMODE | os.O_TRUNC)
    rules = {name: [_return(_REFUSE)] for name in _REFUSED}
    # An error number of 0 is a success.
    rules |= {name: [_return(_ERRNO)] for name in _IGNORED}
    rules |= {name: [_return(_ASK_SUPERVISOR)] for name in ("fork", "vfork", "kill", "tgkill")}
    return rules | {
        "clone": _if_argument(0, mask=_NEW_NAMESPACES, among=(0,), then=_ASK_SUPERVISOR, otherwise=_REFUSE),
        "open": _if_argument(1, mask=open_flags, among=truncating_without_writing, then=_REFUSE, otherwise=_ALLOW),
        "openat": _if_argument(2, mask=open_flags, among=truncating_without_writing, then=_REFUSE, otherwise=_ALLOW),
        "ioctl": _if_argument(1, among=_HARMLESS_IOCTLS, then=_ALLOW, otherwise=_ERRNO | errno.ENOTTY),
        "fcntl": _if_argument(1, among=_SET_OWNER, then=_REFUSE, otherwise=_ALLOW),
        # Only streams, since a datagram can be sent to any socket's path.
        "socketpair": _if_argument(1, mask=0xF, among=(1,), then=_ALLOW, otherwise=_REFUSE),
        # Only the limits of the process itself.
        "prlimit64": _if_argument(0, among=(0,), then=_ALLOW, otherwise=_REFUSE),
        "seccomp": [_return(_REFUSE)],
    }


def _if_argument(
    position: int, *, mask: int = 0xFFFFFFFF, among: tuple[int, ...], then: int, otherwise: int
) -> list[Instruction]:
    """Return instructions that decide a call by whether one of its arguments, masked, is among some values."""
    tests = [(_IF_EQUAL, len(among) - index, 0, value) for index, value in enumerate(among)]
    load = (_LOAD, 0, 0, _FIRST_ARGUMENT + 8 * position)
    return [load, (_AND, 0, 0, mask), *tests, _return(otherwise), _return(then)]


def _return(action: int) -> Instruction:
    return _RETURN, 0, 0, action


def _system_call(number: int | None, *arguments: int | bytes) -> int:
    values = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = _libc.syscall(number, *values)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {number}: {os.strerror(ctypes.get_errno())}")
    return result
