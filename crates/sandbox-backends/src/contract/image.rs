//! The image that a container or a pod is made from.

use sandbox_policy::{Effective, printable};

use crate::Error;

/// Returns the policy's image name. It becomes part of a URL path, so characters that would change
/// the path are rejected.
pub(crate) fn image_name(policy: &Effective) -> Result<&str, Error> {
    let name = policy.image().ok_or_else(|| {
        Error::policy("no image is named; give one with --image, or as container.image in a policy")
    })?;
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-:@[]".contains(it))
    };
    if !name.split('/').all(is_part) {
        return Err(Error::policy(format!(
            "`{}` is not the name of an image; write [REGISTRY/]NAME[:TAG|@DIGEST]",
            printable(name)
        )));
    }
    Ok(name)
}
