//! Lets the blocking and the async methods share one sequence of steps, written as an `async fn`.

use std::future::{Ready, ready};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::{Command, Error, Output};

/// Runs the command on this thread, so the future is ready when it is returned.
pub(super) fn run_blocking(command: Command) -> Ready<Result<Output, Error>> {
    ready(command.output())
}

#[cfg(feature = "tokio")]
pub(super) async fn run_async(command: Command) -> Result<Output, Error> {
    command.output_async().await
}

/// Completes a future that awaits nothing but [`run_blocking`], and so needs no runtime.
pub(super) fn complete<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("`run_blocking` is always ready"),
    }
}
