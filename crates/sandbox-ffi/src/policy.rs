//! Policies, which cross the boundary as text so that a new key never changes the ABI.

use std::ffi::c_char;

use sandbox_kit::policy::Layers;
use sandbox_kit::{Command, Policy};

use crate::boundary::{self, null};
use crate::bytes::sandbox_bytes;
use crate::error::sandbox_error;

/// A valid policy. It never changes, and any number of commands can use it.
pub struct sandbox_policy {
    pub(crate) layer: Policy,
}

/// Reads and validates a policy: JSON if it starts with `{`, else TOML. "" is the default policy.
/// Its `extends` may name a preset but not a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_policy_parse(
    text: *const c_char,
    policy: *mut *mut sandbox_policy,
) -> *mut sandbox_error {
    let parse = || {
        // SAFETY: the caller passes NULL or a C string.
        let text = unsafe { boundary::string(text, "text") }?;
        let text = boundary::utf8(text.to_bytes(), "the policy's text")?;
        let layer: Policy = text.parse()?;
        Layers::default().push("the policy", layer.clone()).merge()?;
        Ok(sandbox_policy { layer })
    };
    // SAFETY: the caller passes NULL or a writable out-pointer.
    unsafe { boundary::create_handle(policy, parse) }
}

/// Writes the policy as JSON in its canonical spelling, which `sandbox_policy_parse` reads back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_policy_to_json(
    policy: *const sandbox_policy,
    json: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    // SAFETY: the caller passes NULL or a live handle, and NULL or a writable out-pointer.
    unsafe {
        boundary::create_handle(json, || {
            let policy = policy.as_ref().ok_or_else(|| null("policy"))?;
            Ok(sandbox_bytes::new(policy.layer.to_json()?))
        })
    }
}

/// Filters `envp`, a NULL-terminated array of `NAME=VALUE`, as a run would: by the policy, and by
/// the operator's `SANDBOX_POLICY`. `kept` gets the remaining entries, sorted by name, each
/// followed by a NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_policy_filter_env(
    policy: *const sandbox_policy,
    envp: *const *const c_char,
    kept: *mut *mut sandbox_bytes,
) -> *mut sandbox_error {
    let filter = || {
        // SAFETY: the caller passes NULL or a live handle, and NULL or a NULL-terminated array of C
        // strings.
        let (policy, entries) = unsafe { (policy.as_ref(), boundary::strings(envp, "envp")) };
        let layer = policy.ok_or_else(|| null("policy"))?.layer.clone();
        let effective = Command::new("").policy(layer).effective_policy()?;
        let filtered = sandbox_kit::env::filter(boundary::variables(&entries?)?, effective.env());
        let parts = filtered.variables().iter().flat_map(|(name, value)| {
            [name.as_encoded_bytes(), b"=", value.as_encoded_bytes(), b"\0"]
        });
        Ok(sandbox_bytes::new(parts.collect::<Vec<_>>().concat()))
    };
    // SAFETY: the caller passes NULL or a writable out-pointer.
    unsafe { boundary::create_handle(kept, filter) }
}

/// Frees a policy. Commands that it was added to keep their copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandbox_policy_free(policy: *mut sandbox_policy) {
    // SAFETY: the caller passes NULL or a live handle, and does not use it again.
    unsafe { boundary::free(policy) }
}
