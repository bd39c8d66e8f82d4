//! The library gets the same facts, typed and as they happen.

use std::sync::mpsc;

use sandbox_kit::{Command, DenialKind, Operation, Stdio};
use sandbox_tests::{DEADLINE, Fixture};

#[test]
fn a_denial_arrives_while_the_command_runs() {
    let fx = Fixture::auto();
    let data = fx.write(fx.outside("data"), "");
    let (sender, events) = mpsc::channel();
    let mut command = Command::new("sh");
    command.args(["-c", "test -e \"$0\"; cat \"$0\" 2>&-; exec cat", &data]);
    command.workspace(fx.workspace("")).parent_env(fx.env.clone()).stdin(Stdio::piped());
    command.audit(true).on_denial(move |denial| drop(sender.send(denial.clone())));
    let answer = command.plan().unwrap().path(&data);
    assert!(answer.exists && !answer.can_read());

    let child = command.spawn().unwrap();
    let mut events = std::iter::from_fn(|| events.recv_timeout(DEADLINE).ok());
    let event = events.find(|it| it.target == data).expect("an event");
    assert_eq!(
        (event.kind, &event.fix, &event.rule),
        (DenialKind::Read, &answer.fix, &answer.rule)
    );

    let report = child.wait_with_output().report;
    let denial = report.denials.iter().find(|it| it.target == data).unwrap();
    assert_eq!(denial.operation, Some(Operation::Open));
}
