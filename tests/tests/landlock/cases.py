"""Run as `cases.py FUNCTION ARG...`. Every target is something that the test itself made."""

# Each lambda is called before its loop goes on, and each process is short-lived.
# ruff: noqa: B023, SIM115

import array
import ctypes
import errno
import fcntl
import multiprocessing
import os
import resource
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable

Attempt = Callable[[], object]
libc = ctypes.CDLL(None, use_errno=True)
ROUNDS = 100
TCP_SYN_SENT = 2


def works(attempt: Attempt) -> bool:
    try:
        return attempt() != -1
    except OSError:
        return False


def changes(path: str, expected: str) -> None:
    name, here = path.encode(), os.open(os.path.dirname(path), os.O_RDONLY)
    reader, handle = os.open(path, os.O_RDONLY), os.open(path, os.O_PATH)
    os.symlink(path, link := "link-" + expected)
    open(other := "other-" + expected, "w").close()
    attempts = [
        lambda: os.open(path, os.O_RDONLY | os.O_TRUNC),
        lambda: os.open(path, os.O_ACCMODE | os.O_TRUNC),
        lambda: os.open(os.path.basename(path), os.O_WRONLY, dir_fd=here),
        lambda: os.open(f"/proc/self/fd/{reader}", os.O_WRONLY),
        lambda: os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_TRUNC),
        lambda: os.open(f"/proc/thread-self/root/{path}", os.O_RDWR),
        lambda: os.open(f"/dev/fd/{here}/{os.path.basename(path)}", os.O_RDWR),
        lambda: libc.creat(name, 0o600),
        lambda: os.truncate(link, 0),
        lambda: os.chmod(link, 0o666),
        lambda: os.chmod(f"/proc/self/fd/{handle}", 0o666),
        lambda: os.fchmod(reader, 0o666),
        lambda: os.fchown(reader, os.getuid(), -1),
        lambda: libc.fchownat(handle, b"", os.getuid(), -1, 0x1000),
        lambda: os.utime(reader, (1, 1)),
        lambda: os.utime(path),
        lambda: os.link(path, "hard"),
        lambda: libc.linkat(-100, b"/proc/self/fd/%d" % handle, -100, b"harder", 0x400),
        lambda: libc.renameat2(-100, other.encode(), -100, name, 2),
        lambda: libc.renameat2(-100, name, -100, other.encode(), 2),
        lambda: os.unlink(path),
        lambda: os.rename(os.path.dirname(path), "moved"),
    ]
    # Not every file system supports these, so they are tried on a neighbouring file first.
    if works(lambda: os.setxattr(other, "user.a", b"b")):
        attempts.insert(0, lambda: os.setxattr(reader, "user.a", b"b"))
    flags = array.array("l", [0])
    if works(lambda: fcntl.ioctl(reader, 0x80086601, flags)):
        attempts.insert(0, lambda: fcntl.ioctl(reader, 0x40086602, flags))
    for number, attempt in enumerate(attempts):
        assert works(attempt) == (expected == "allowed"), number


def race(flip: Attempt, attempt: Attempt) -> None:
    """Repeats `attempt` beside a thread that repeats `flip`, until it has both worked and failed."""
    done, seen = threading.Event(), [0, 0]

    def flipping() -> None:
        while not done.is_set():
            flip()

    thread = threading.Thread(target=flipping, daemon=True)
    sys.setswitchinterval(1e-5)
    thread.start()
    while sum(seen) < ROUNDS or min(seen) < 3:
        seen[works(attempt)] += 1
    done.set()
    thread.join()


def flipper(buffer: ctypes.Array, *values: bytes) -> Attempt:
    ctypes.memmove(buffer, values[0], len(values[0]))
    return lambda: [ctypes.memmove(buffer, value, len(value)) for value in values]


def file_races() -> None:
    for name in ("free", "mine"):
        open(name, "w").close()
    path = ctypes.create_string_buffer(32)

    def spoil(name: bytes | ctypes.Array, flags: int) -> int:
        if (fd := libc.open(name, flags | os.O_TRUNC)) != -1:
            os.close(fd)
        libc.chmod(name, 0o666)
        return fd

    def read(name: bytes | ctypes.Array) -> int:
        if (fd := libc.open(name, os.O_RDONLY)) != -1:
            assert os.read(fd, 9) != b"secret"
            os.close(fd)
        return fd

    def relink(*targets: str) -> None:
        for target in targets:
            os.symlink(target, "next")
            os.rename("next", "link")

    for flags in (os.O_WRONLY, os.O_RDONLY):
        race(flipper(path, b"free\0", b".git/config\0"), lambda: spoil(path, flags))
    race(flipper(path, b"free\0", b".env\0"), lambda: read(path))
    race(lambda: relink("free", ".git/config"), lambda: spoil(b"link", os.O_WRONLY))
    race(lambda: relink("free", ".env"), lambda: read(b"link"))
    mine, protected = os.open("mine", os.O_RDONLY), os.open(".git/config", os.O_RDONLY)
    fd = os.dup(mine)
    race(lambda: [libc.dup2(it, fd) for it in (protected, mine)], lambda: os.fchmod(fd, 0o666))


def fill_directory(mask: int) -> None:
    os.umask(mask)
    directory = tempfile.mkdtemp(dir=".")
    for index in range(4 * ROUNDS):
        name = f"{directory}/{index}"
        open(name, "xw"[index % 2]).close()
        assert os.stat(name).st_mode & 0o777 == 0o666 & ~mask
        os.utime(name, (index, index))
        os.rename(name, name + ".done")
        assert os.stat(name + ".done").st_mtime == index
        # The supervisor must not keep the file open, and so locked, after this process has closed it.
        with open(f"{directory}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with open(f"{directory}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert not works(lambda: os.chmod(".git/hooks", 0o777))
        assert not works(lambda: os.open(".env", os.O_RDONLY))
        if index == ROUNDS:
            with open(".git/config", "a") as config:
                config.write(f"# {mask}\n")
    shutil.rmtree(directory)


def parallel_changes() -> None:
    masks = [0, 0o002, 0o022, 0o077]
    with multiprocessing.Pool(len(masks)) as pool:
        pool.map(fill_directory, masks, chunksize=1)
        # Workers are parked meanwhile, and must wake again.
        fill_directory(0o027)
        pool.map(fill_directory, masks, chunksize=1)
    os.symlink(".git/config", "link")
    assert open("link").read().count("#") == 2 * len(masks) + 1
    print("done", flush=True)
    input()


def reads_beside_a_secret() -> None:
    def read(directory: str, name: str = "file") -> bytes:
        held = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        whole = open(f"{directory}/{name}", "rb").read()
        assert os.read(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=held), 9) == whole
        return whole

    assert read("old") == read("old/deep") == b"old"
    os.rename("old", "moved")
    os.mkdir("old")
    with open("old/file", "w") as file:
        file.write("new")
    assert (read("moved"), read("old")) == (b"old", b"new")
    os.symlink("../old/file", "moved/to-file")
    os.symlink("../.env", "moved/to-secret")
    assert open("moved/to-file").read() == "new"
    assert not works(lambda: open("moved/to-secret"))
    assert not works(lambda: read(".", ".env"))


def inet(port: int) -> bytes:
    return struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1)


def socket_races(port: str) -> None:
    address = ctypes.create_string_buffer(32)

    def connect(server: socket.socket) -> int | None:
        with socket.socket(server.family) as client:
            if libc.connect(client.fileno(), address, 16) == -1:
                return -1
            server.accept()[0].close()

    server = socket.create_server(("127.0.0.1", 0))
    ports = (server.getsockname()[1], int(port))
    race(flipper(address, *map(inet, ports)), lambda: connect(server))
    server = socket.create_server("own.sock", family=socket.AF_UNIX)
    race(flipper(address, b"\1\0own.sock\0", b"\1\0host.sock\0"), lambda: connect(server))

    host = ("127.0.0.1", int(port))
    assert not works(lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, host))
    assert not works(lambda: socket.socket().sendmsg([b"x"], [], socket.MSG_FASTOPEN, host))
    assert not works(lambda: socket.socket(proto=262).connect(host))
    # Binding that port and closing it again must not open a route to the host's server.
    socket.create_server(host).close()
    assert not works(lambda: socket.create_connection(host))


def reach(port: str) -> None:
    socket.create_connection(("127.0.0.1", int(port)))
    socket.socket(socket.AF_UNIX).connect("host.sock")


def names(port: str) -> None:
    # Otherwise the lookups could leave the sandbox.
    assert open("/etc/resolv.conf").readline() == "nameserver 127.0.0.1\n"
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    client = socket.create_connection(("a.test", port))
    client.sendall(b"x")
    assert client.recv(1) == b"x" and client.getpeername()[1] == int(port)
    for host in ("b.test", "127.0.0.1"):
        assert not works(lambda: socket.create_connection((host, port)))


def datagrams(port: str) -> None:
    for family, own, host in (
        (socket.AF_INET, ("127.0.0.1", 0), ("127.0.0.1", int(port))),
        (socket.AF_UNIX, f"own-{os.getpid()}.sock", "host.sock"),
    ):
        server, client = (socket.socket(family, socket.SOCK_DGRAM) for _ in range(2))
        server.bind(own)
        client.sendmsg([b"a", b"b"], [], 0, server.getsockname())
        client.connect(server.getsockname())
        os.write(client.fileno(), b"c")
        assert (server.recv(9), server.recv(9)) == (b"ab", b"c")
        pair = socket.socketpair(type=socket.SOCK_DGRAM) if family == socket.AF_UNIX else ()
        for sender in (client, client.dup(), *pair):
            works(lambda: sender.sendto(b"x", host))
            works(lambda: sender.sendmsg([b"x"], [], 0, host))
            works(lambda: sender.connect(host) or os.write(sender.fileno(), b"x"))


def options(expected: str) -> None:
    """Each option would send a packet that is never checked. The joins use the loopback."""
    group, index = socket.inet_aton("239.1.2.3"), socket.if_nametoindex("lo")
    own, in_storage = socket.inet_aton("127.0.0.1"), lambda ip: (inet(0)[:4] + ip).ljust(128, b"\0")
    request = struct.pack("Q", index) + in_storage(group)
    for kind, level, name, value in (
        (socket.SOCK_STREAM, socket.IPPROTO_TCP, 30, 1),
        (socket.SOCK_DGRAM, socket.IPPROTO_IP, 35, group + own),
        (socket.SOCK_DGRAM, socket.IPPROTO_IP, 39, group + own + own),
        (socket.SOCK_DGRAM, socket.IPPROTO_IP, 42, request),
        (socket.SOCK_DGRAM, socket.IPPROTO_IP, 46, request + in_storage(own)),
    ):
        with socket.socket(type=kind) as it:
            assert works(lambda: it.setsockopt(level, name, value)) == (expected == "allowed"), name


def busy_server(family: int, address: str | tuple[str, int]) -> tuple[socket.socket, socket.socket]:
    """A server whose queue is full, so that the next connection has to wait."""
    server, first = socket.create_server(address, family=family, backlog=0), socket.socket(family)
    first.connect(server.getsockname())
    return server, first


def interrupted_connections() -> None:
    # After a handler that returns, the connection is still made, and closing it is noticed.
    (server, _first), client = busy_server(socket.AF_INET, ("127.0.0.1", 0)), socket.socket()
    signal.signal(signal.SIGALRM, lambda *_: server.accept())
    # A timer could fire before the supervisor has received the call. Then nothing is connecting,
    # but Python takes the EINTR to mean that something is.
    if (child := os.fork()) == 0:
        while client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != TCP_SYN_SENT:
            time.sleep(0.01)
        os.kill(os.getppid(), signal.SIGALRM)
        os._exit(0)
    client.connect(server.getsockname())
    os.waitpid(child, 0)
    client.close()
    assert server.accept()[0].recv(1) == b""

    interrupt_each_wait("alone")
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    interrupt_each_wait("threaded")


def interrupt_each_wait(name: str) -> None:
    name = f"{name}-{os.getpid()}"
    tcp, _first = busy_server(socket.AF_INET, ("127.0.0.1", 0))
    unix, _second = busy_server(socket.AF_UNIX, name)
    os.mkfifo(fifo := f"fifo-{name}")
    address = tcp.getsockname()
    tcp_client, unix_client = socket.socket(), socket.socket(unix.family)
    expect_interruption(lambda: tcp_client.connect(address))
    expect_interruption(lambda: unix_client.connect(name))
    expect_interruption(lambda: os.open(fifo, os.O_WRONLY))


def expect_interruption(wait: Attempt) -> None:
    errors = [KeyboardInterrupt()]

    def interrupt_once(*_: object) -> None:
        if errors:
            raise errors.pop()

    signal.signal(signal.SIGALRM, interrupt_once)
    try:
        # The timer repeats, since Python blocks despite a signal that comes just before the call.
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        wait()
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    else:
        raise AssertionError("it did not wait")


def repeated_connections() -> None:
    (server, first), client = busy_server(socket.AF_INET, ("127.0.0.1", 0)), socket.socket()
    address = server.getsockname()
    client.setblocking(False)
    assert [client.connect_ex(address) for _ in range(2)] == [errno.EINPROGRESS, errno.EALREADY]
    assert first.connect_ex(address) == errno.EISCONN
    server.close()
    select.select([], [client], [])
    assert client.connect_ex(address) == errno.ECONNREFUSED

    # A script that waits for a server tries the same socket again.
    server, client = socket.socket(), socket.socket()
    server.bind(("127.0.0.1", 0))
    client.settimeout(100)
    assert client.connect_ex(server.getsockname()) == errno.ECONNREFUSED
    server.listen()
    assert any(client.connect_ex(server.getsockname()) == 0 for _ in range(2))

    routing = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
    routing.bind((0, 0))
    routing.connect((0, 0))


def few_descriptors() -> None:
    limit = resource.RLIMIT_NOFILE
    usual = resource.getrlimit(limit)[1]
    for limits in ((1024, usual), (256, usual), *((it, it) for it in (512, 256, 100, 64))):
        resource.setrlimit(limit, limits)
        with socket.socket(type=socket.SOCK_DGRAM) as server, socket.socket(type=server.type) as it:
            server.bind(("127.0.0.1", 0))
            it.connect(server.getsockname())
            it.send(b"x")
            assert server.recv(1) == b"x" and resource.getrlimit(limit) == limits


def datagram_peers() -> None:
    """As in `getaddrinfo`, one socket is connected to peers of both families in turn."""
    assert socket.getaddrinfo(None, 80, 0, socket.SOCK_STREAM)
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 0))
    port, unspecified = server.getsockname()[1], bytes(16)
    if works(lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).bind(("::1", 0))):
        client = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        client.connect(("::1", port))
        assert client.getsockname()[0] == client.getpeername()[0] == "::1"
        assert libc.connect(client.fileno(), unspecified, 16) == 0
        assert client.getsockname()[0] == "::" and not works(client.getpeername)
        assert libc.connect(client.fileno(), inet(port), 16) == 0
        assert client.getsockname()[0] == client.getpeername()[0] == "::ffff:127.0.0.1"
        client.send(b"6")
        assert server.recv(1) == b"6"

    client = socket.socket(type=socket.SOCK_DGRAM)
    client.connect(server.getsockname())
    client.dup().send(b"a")
    os.write(libc.dup(client.fileno()), b"b")
    assert [server.recvfrom(1) for _ in "ab"] == [(it, client.getsockname()) for it in (b"a", b"b")]
    stream = socket.socket()
    assert libc.connect(stream.fileno(), unspecified, 16) == 0


def orphan() -> None:
    """Tries the same before and after the test has killed the supervisor."""
    while True:
        attempts = (
            lambda: os.open("free", os.O_WRONLY),
            lambda: os.open(".git/config", os.O_WRONLY | os.O_TRUNC),
            lambda: os.chmod(".git/config", 0o666),
            lambda: socket.socket().close(),
        )
        print(os.getppid(), *map(works, attempts), flush=True)
        if not sys.stdin.readline():
            return


def many_sockets() -> None:
    """The first outlives several sweeps of the supervisor's copies."""
    server = socket.socket()
    for _ in range(200):
        socket.socket().close()
    server.bind(("127.0.0.1", 0))


def processes(other: str) -> None:
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
    for pid, may in ((os.getppid(), False), (int(other), False), (child.pid, True)):
        attempts = [
            lambda: os.kill(pid, signal.SIGCONT if may else signal.SIGKILL),
            lambda: os.killpg(pid, 0),
            lambda: libc.tgkill(pid, pid, signal.SIGCONT),
            lambda: libc.sigqueue(pid, signal.SIGCONT, None),
            lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGCONT),
            lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
            lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
            lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
            lambda: open(f"/proc/{pid}/environ").read(),
            lambda: open(f"/proc/self/../{pid}/task/{pid}/cmdline").read(),
            lambda: os.open("cmdline", os.O_RDONLY, dir_fd=os.open(f"/proc/{pid}", os.O_PATH)),
        ]
        for number, attempt in enumerate(attempts):
            assert works(attempt) == may, (pid, number)
    assert not works(lambda: os.setpgid(0, os.getppid()))
    # The owner of a file descriptor is signalled when it is ready. The test sees whether that one
    # lives.
    reader, writer = os.pipe()
    works(lambda: fcntl.fcntl(reader, fcntl.F_SETOWN, int(other)))
    works(lambda: fcntl.fcntl(reader, 15, struct.pack("ii", 1, int(other))))
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writer, b"x")
    assert b"SANDBOX_BACKEND=landlock" in open("/proc/self/environ", "rb").read()


def make_queue() -> None:
    print(libc.msgget(0, 0o600))


def remove_queue(queue: str) -> None:
    print("removed" if libc.msgctl(int(queue), 0, None) == 0 else "gone")


def queues(hosts: str) -> None:
    own, message = libc.msgget(7, 0o1600), struct.pack("qb", 1, 0)
    assert libc.msgget(7, 0) == own and libc.msgsnd(own, message, 1, 0) == 0
    assert libc.msgsnd(int(hosts), message, 1, 0) == -1
    assert libc.msgctl(int(hosts), 0, None) == -1
    print(own)


def ordinary(name: str, taken_port: str) -> None:
    for mask in (0, 0o077):
        os.umask(mask)
        os.mkdir(f"d{mask}")
        os.close(os.open(f"d{mask}/f", os.O_CREAT, 0o666))
        modes = [stat.S_IMODE(os.stat(it).st_mode) for it in (f"d{mask}", f"d{mask}/f")]
        assert modes == [0o777 & ~mask, 0o666 & ~mask], modes
    os.rename("d0/f", "d63/g")
    # A default ACL that gives the owner and the group everything overrides the umask.
    entries = [struct.pack("HHi", tag, rights, -1) for tag, rights in ((1, 7), (4, 7), (32, 0))]
    if works(lambda: os.setxattr("d0", "system.posix_acl_default", b"\2\0\0\0" + b"".join(entries))):
        os.mkdir("d0/shared")
        open("d0/file", "w").close()
        assert [stat.S_IMODE(os.stat(f"d0/{it}").st_mode) for it in ("shared", "file")] == [0o770, 0o660]
    if works(lambda: os.open(".", os.O_TMPFILE | os.O_RDWR)):
        fd = os.open(".", os.O_TMPFILE | os.O_RDWR)
        assert libc.linkat(-100, b"/proc/self/fd/%d" % fd, -100, b"named", 0x400) == 0

    # Each end of a FIFO waits for the other, and the supervisor for neither.
    for first in ("r", "w"):
        os.mkfifo(fifo := f"/tmp/{name}.{first}")
        thread = threading.Thread(target=lambda: open(fifo, first).close())
        thread.start()
        os.stat(fifo)
        open(fifo, "w" if first == "r" else "r").close()
        thread.join()

    # `mkdir -p` walks down from the root, through the temporary directory that holds the workspace.
    subprocess.run(["mkdir", "-p", os.path.abspath("a/b"), f"/tmp/{name}.d/b"], check=True)
    assert os.path.isdir("a/b") and os.path.isdir(f"/tmp/{name}.d/b")
    os.mkdir(directory := f"/tmp/{name}")
    shutil.copy("/bin/sh", directory)
    subprocess.run([f"{directory}/sh", "-c", "echo x > made"], cwd=directory, check=True)
    assert sorted(os.listdir(directory)) == ["made", "sh"]
    assert os.path.realpath(f"{directory}/../{name}/made", strict=True).endswith(f"{name}/made")
    # As in a virtual environment: the kernel would look for the interpreter in the host's /tmp.
    with open(script := f"{directory}/script", "w") as file:
        file.write(f'#!{directory}/sh -u\necho "$- $0 $# $2"')
    os.chmod(script, 0o755)
    assert subprocess.check_output([script, "a", "b c"]) == f"u {script} 2 b c\n".encode()
    assert subprocess.check_output(["./script", "a", "b"], cwd=directory) == b"u ./script 2 b\n"
    # A path that the kernel could open may change to one that only the supervisor can open.
    open(turns := os.path.abspath("turns"), "w").close()
    assert open(turns).read() == ""
    os.remove(turns)
    os.symlink(f"{directory}/made", turns)
    assert open(turns).read() == "x\n"
    with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
        assert manager.list(pool.map(abs, [-1, -2]))[1] == 2
    assert os.ttyname(os.openpty()[1])

    address = ("127.0.0.1", int(taken_port))
    server, client = socket.create_server(address), socket.create_connection(address)
    assert server.getsockname() == client.getpeername() == address
    client.close()
    assert server.accept()[0].recv(1) == b""
    try:
        socket.create_server(address)
    except OSError as error:
        assert error.errno == errno.EADDRINUSE
    else:
        raise AssertionError("a port was bound twice")
    for _ in range(1500):
        socket.socket().close()


def temporary_directory() -> None:
    with tempfile.TemporaryDirectory(prefix="x" * 50) as directory:
        socket.socket(socket.AF_UNIX).bind(f"{directory}/server.sock")
        os.chdir(directory)
        assert os.getcwd() == os.path.realpath(directory) == directory, os.getcwd()
        assert os.readlink("/proc/self/cwd") == directory and os.listdir() == ["server.sock"]


def watches_and_symlinks() -> None:
    os.mkdir(directory := f"/tmp/sandbox-test-{os.getpid()}")
    watcher, on_creation = libc.inotify_init1(os.O_NONBLOCK), 0x100
    assert libc.inotify_add_watch(watcher, directory.encode(), on_creation) > 0
    open(f"{directory}/new", "w").close()
    assert os.read(watcher, 99)[16:19] == b"new"
    os.symlink(directory, "link")
    assert os.path.isfile("link/new") and os.path.isdir(os.path.abspath("link"))
    os.chdir("link")
    assert os.listdir() == ["new"]


def home() -> None:
    path = os.environ["HOME"]
    assert sorted((it.name, it.is_dir()) for it in os.scandir(path)) == [("notes", 0), ("tools", 1)]
    assert [names for *_, names in os.walk(path)] == [["notes"], [], ["tool"]]
    listing = os.open(path, os.O_RDONLY)
    assert os.read(os.open("notes", os.O_RDONLY, dir_fd=listing), 9) == b"notes"
    os.fchdir(listing)
    assert os.path.isfile("tools/bin/tool")
    for attempt in (lambda: open("private"), lambda: os.listdir(".ssh"), lambda: os.mkdir("new")):
        assert not works(attempt)
    # A directory that only looks like a listing stands for nothing.
    os.makedirs(forged := f"{os.path.dirname(os.environ['TMPDIR'])}/listings/3/proc/self")
    assert not works(lambda: os.open("fd/0", os.O_RDONLY, dir_fd=os.open(forged, os.O_RDONLY)))
    os.mkdir("real", dir_fd=os.open(forged, os.O_RDONLY))


def new_programs() -> None:
    """Runs where a denied file lies in the current directory."""
    here = os.getcwd()

    def run(*words: str) -> str:
        return subprocess.check_output(words, text=True).strip()

    def script(path: str, line: str) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o755), "w") as file:
            file.write(f'#!{line}\necho "$0 $#"')

    os.makedirs("new/deep")
    for path in ("./shell", "new/deep/shell", f"{here}/new/shell"):
        shutil.copy("/bin/sh", path)
        facts = run(path, "-c", "echo $0; readlink /proc/$$/exe; cat /proc/$$/comm").split("\n")
        assert facts == [path, os.path.abspath(path), "shell"], facts
    assert run("./shell", "-c", "exec /proc/self/exe -c 'echo again'") == "again"

    # A program that is rewritten at once may keep its size and its timestamps.
    for name, status in (("true", 0), ("false", 1)) * 3:
        shutil.copy(shutil.which(name) or name, "changing")
        assert subprocess.call([name], executable="./changing") == status
    os.chmod("changing", 0o644)
    assert not works(lambda: run("./changing"))

    script("script", "/bin/sh -e")
    script("new/script", f"{here}/new/shell")
    script("old/script", f"{here}/script")
    assert run("./script", *["word"] * 1000) == "./script 1000"
    assert run("new/script", "a") == "new/script 1"
    assert run("old/script", "a") == f"{here}/script 2"

    # A thread that is not the main one takes the process's id when it executes.
    threading.Thread(target=os.execv, args=("./shell", ["sh", "-c", "echo done"])).start()
    threading.Event().wait()


def denied_program(path: str) -> None:
    """Tries each route to executing or reading a program."""
    os.symlink(path, link := f"link-{os.getpid()}")
    with open(os.open(script := f"script-{os.getpid()}", os.O_WRONLY | os.O_CREAT, 0o755), "w") as it:
        it.write(f"#!{path}\n")
    handle = os.open(path, os.O_PATH)
    for route in (path, f"./{link}", f"./{script}", f"/proc/self/fd/{handle}"):
        print(works(lambda: subprocess.call([route], pass_fds=[handle])))
    print(works(lambda: open(path, "rb").close()), works(lambda: os.link(path, link + ".hard")))
    walk = os.walk(os.path.dirname(os.environ["TMPDIR"]))
    assert not any(os.path.basename(path) in names for *_, names in walk), "it was copied"


def own_ruleset(expected: str) -> None:
    ask_version = libc.syscall(444, None, 0, 1)
    assert (ask_version > 0) == (expected == "offered"), ask_version
    assert ask_version > 0 or ctypes.get_errno() == errno.EOPNOTSUPP


globals()[sys.argv[1]](*sys.argv[2:])
