//! Gives a run or a session its stage: an overlay where the backend and the host allow one, else a copy.

use std::io::IsTerminal;

use super::Selection;
use crate::model::{Callback, RootFs};
use crate::resolve::StageView;
use crate::workspace::tracking::Tracker;
use crate::{Error, Request};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Any,
    Copy,
}

/// Calls `start` again with a copy if `auto` has come to a backend that cannot show an overlay.
pub(super) fn with_fallback<T>(start: impl Fn(Kind) -> Result<T, Error>) -> Result<T, Error> {
    match start(Kind::Any) {
        Err(error) if error.needs_stage_copy => start(Kind::Copy),
        started => started,
    }
}

/// Returns the callback for the progress of a long checkpoint or copy, if the run makes either.
pub(super) fn on_progress(request: &Request) -> Option<Callback<str>> {
    let is_tracked = request.policy.checkpoint() || request.policy.stage().is_some();
    is_tracked.then(|| if_watched(request))?
}

/// Returns the callback for notices, if a person is watching at a terminal.
pub(super) fn if_watched(request: &Request) -> Option<Callback<str>> {
    request.on_notice.clone().filter(|_| request.foreground && std::io::stderr().is_terminal())
}

/// As [`enter`], for a stage that is read and written here, and never mounted.
#[cfg(feature = "remote")]
pub(super) fn enter_copy(request: &Request, tracker: &mut Tracker) -> Result<StageView, Error> {
    let Some(name) = request.policy.stage() else { return Ok(StageView::default()) };
    platform::enter(request, RootFs::Filtered, tracker, name, false)
}

/// Claims the policy's stage, if it names one, and returns the view to resolve the job with.
pub(super) fn enter(
    request: &Request,
    selection: &Selection<'_>,
    tracker: &mut Tracker,
    kind: Kind,
) -> Result<StageView, Error> {
    let Some(name) = request.policy.stage() else { return Ok(StageView::default()) };
    let may_overlay =
        selection.stages()? == crate::contract::Stages::CopiesAndOverlays && kind == Kind::Any;
    platform::enter(request, selection.root_fs, tracker, name, may_overlay)
}

#[cfg(all(unix, feature = "changes"))]
mod platform {
    use std::path::Path;

    use sandbox_changes::{Layout, Stage};
    use sandbox_policy::Policy;

    use super::*;
    use crate::resolve::{self, Options};
    use crate::run::resolve_and_prepare;

    pub(super) fn enter(
        request: &Request,
        root_fs: RootFs,
        tracker: &mut Tracker,
        name: &str,
        may_overlay: bool,
    ) -> Result<StageView, Error> {
        let options = Options::of_run(root_fs);
        let (workspace, mut state) = resolve::locate(request.invocation())?;
        if state.is_none() {
            state = resolve_and_prepare(&at_the_top(request)?, options)?.state;
        }
        let stage = tracker.claim_stage(workspace.as_deref(), state.as_deref(), name)?;
        let workspace = &workspace.unwrap_or_default();
        let view = copy_view(stage, workspace)?;
        if may_overlay && view.workspace().is_none() {
            match overlay_view(stage, workspace) {
                Ok(view) => return Ok(view),
                Err(error) => {
                    tracker.warn(format!("the stage is a copy, and not an overlay: {error}"))
                }
            }
        }
        let job =
            resolve_and_prepare(&at_the_top(request)?, Options { stage: Some(&view), ..options })?;
        tracker.fill_stage(&job)?.map_or(Ok(view), |stage| copy_view(stage, workspace))
    }

    /// Returns the request without its working directory, which may exist only in the stage.
    fn at_the_top(request: &Request) -> Result<Request, Error> {
        let mut layer = Policy::default();
        layer.filesystem.cwd = request.policy.cwd().map(|_| ".".into());
        Ok(Request { policy: request.policy.with_layer("the stage", layer)?, ..request.clone() })
    }

    /// Returns the default view unless the stage is a copy.
    fn copy_view(stage: &Stage, workspace: &Path) -> Result<StageView, Error> {
        let Layout::Copy(copy) = stage.layout() else { return Ok(StageView::default()) };
        StageView::of_copy(workspace, stage.path(), copy)
            .map_err(|it| Error::setup("open the stage", it))
    }

    fn overlay_view(_stage: &Stage, _workspace: &Path) -> Result<StageView, Error> {
        let unavailable = |why: String| Error::new(crate::ErrorKind::Unavailable, why);
        #[cfg(target_os = "linux")]
        if let Layout::Overlay { upper, work } = _stage.layout() {
            _stage.prepare_overlay().map_err(|it| unavailable(it.to_string()))?;
            let (root, overlay) = crate::linux::stage::mount_overlay(_workspace, &upper, &work)?;
            return Ok(StageView::of_overlay(_workspace, _stage.path(), root, overlay));
        }
        Err(unavailable("that needs Linux".into()))
    }
}

#[cfg(not(all(unix, feature = "changes")))]
mod platform {
    use super::*;

    pub(super) fn enter(
        _: &Request,
        _: RootFs,
        _: &mut Tracker,
        _: &str,
        _: bool,
    ) -> Result<StageView, Error> {
        Err(crate::workspace::tracking::unavailable())
    }
}
