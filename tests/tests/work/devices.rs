//! `--device` and `--gpu`, on stand-ins for the devices in a `/dev` of the test's own.

use sandbox_tests::{Fixture, Outcome, User, as_root};

use crate::with_tools;

/// Each stand-in is another `/dev/zero`.
const OWN_DEV: &str = r#"cd "$0"; mount -t tmpfs -o mode=755 dev .; cd "$0"; mkdir dri pts shm snd
    for name in null zero full random urandom tty ptmx; do cp -a /dev/$name .; done
    for name in nvidia0 nvidiactl kfd dri/renderD128 snd/timer other; do mknod -m 666 $name c 1 5; done
    ln -s /proc/self/fd fd; mount --bind /dev/pts pts; mount --rbind . /dev; cd "$WORKSPACE"
    exec setpriv --reuid $ID --regid $ID --clear-groups "$@""#;

const USABLE: &str = "for name in nvidia0 nvidiactl kfd dri/renderD128 snd/timer other; do
    (test -c /dev/$name && head -c 1 /dev/$name > /dev/null && echo > /dev/$name) && echo $name
    done 2> /dev/null | xargs; echo $CUDA_VISIBLE_DEVICES";

fn run(fx: &Fixture, user: &Fixture, flags: &[&str]) -> Outcome {
    let unshare =
        fx.unconfined("unshare").env("WORKSPACE", user.workspace("")).env("HOME", user.home(""));
    let unshare = unshare.env("ID", user.user.uid().to_string()).env("CUDA_VISIBLE_DEVICES", "1");
    let runner = unshare.args(["-m", "sh", "-ec", OWN_DEV, &fx.outside(""), fx.runner_path()]);
    runner.args(&fx.flags).args(flags).run(&["sh", "-c", USABLE])
}

#[test]
fn only_the_granted_devices_can_be_used() {
    with_tools(&["unshare", "setpriv"], |fx| {
        if fx.user != User::Current || !as_root("only root can make devices") {
            return;
        }
        for user in User::all().map(|user| Fixture::new(fx.column, user)) {
            let usable = |flags| run(fx, &user, flags).exits(0).stdout.clone();
            assert_eq!(usable(&[]), "\n\n");
            assert_eq!(
                usable(&["--device", "/dev/other", "--device", "/dev/snd"]),
                "snd/timer other\n\n"
            );
            assert_eq!(usable(&["--gpu"]), "nvidia0 nvidiactl kfd dri/renderD128\n1\n");
            assert_eq!(
                usable(&["--gpu", "--deny", "/dev/kfd"]),
                "nvidia0 nvidiactl dri/renderD128\n1\n"
            );
        }
    });
}

#[test]
fn what_is_no_device_is_refused() {
    with_tools(&[], |fx| {
        let file = fx.write("file", "");
        for (path, why) in [
            (&*file, "is not in /dev"),
            ("/dev", "holds every device"),
            ("/dev/shm", "private to each run"),
            ("/dev/absent-device", "is not a device"),
        ] {
            fx.sandbox(&["--device", path]).run(&["true"]).refused(why);
        }
    });
}
