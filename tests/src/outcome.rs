//! How a run ended, and assertions that show all of it when they fail.

use std::fmt;

use serde_json::Value;

/// What the probe said of one attempt: a value, or an errno.
pub type Answer = Result<String, i32>;

/// A finished process.
pub struct Outcome {
    pub(crate) command: String,
    /// The exit status, or minus the signal that killed the runner itself.
    pub status: i32,
    /// Standard output as text.
    pub stdout: String,
    /// Standard output as it was written.
    pub stdout_bytes: Vec<u8>,
    /// Standard error as text.
    pub stderr: String,
    /// The report, or null if none was written.
    pub report: Value,
}

impl Outcome {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert!(self.status == status, "expected status {status}: {self:?}");
        self
    }

    /// Asserts that standard error holds these words.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "expected {words:?} on stderr: {self:?}");
        self
    }

    /// Asserts that nothing ran, for a reason that holds these words.
    #[track_caller]
    pub fn refused(&self, words: &str) -> &Self {
        let reported = self.report.is_null() || self.report["termination"] == "not_started";
        assert!(reported && self.stdout.is_empty(), "expected nothing to run: {self:?}");
        self.exits(125).says(words)
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The probe's answers, in order. Asserts that it ran to its end.
    #[track_caller]
    pub fn answers(&self) -> Vec<Answer> {
        let parse = |line: &str| match line.split_once(' ')? {
            ("ok", value) => Some(Ok(value.to_owned())),
            ("error", why) => Some(Err(why.split(' ').next()?.parse().ok()?)),
            _ => None,
        };
        let answers: Vec<_> = self.stdout.lines().filter_map(parse).collect();
        assert!(!answers.is_empty(), "the probe did not answer: {self:?}");
        self.exits(answers.iter().any(Result::is_err).into());
        answers
    }

    /// Asserts that each of the probe's attempts succeeded, and returns the last one's value.
    #[track_caller]
    pub fn allowed(&self) -> String {
        self.exits(0).answers().pop().and_then(Result::ok).expect("an answer")
    }

    /// Asserts that the probe ran and each of its attempts failed, and returns the last errno.
    #[track_caller]
    pub fn denied(&self) -> i32 {
        let mut answers = self.answers();
        assert!(answers.iter().all(Result::is_err), "expected a denial: {self:?}");
        answers.pop().and_then(Result::err).expect("an answer")
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr, report, .. } = self;
        write!(f, "{command:.4000}\nstatus: {status}\nstdout: {stdout:.4000}\n")?;
        write!(f, "stderr: {stderr:.4000}\nreport: {report}")
    }
}
