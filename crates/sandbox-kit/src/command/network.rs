//! The builder's methods for the managed network.

use std::sync::Arc;

use sandbox_egress::{Host, HostRule, Proxy};
use sandbox_policy::RequestRule;

use crate::Command;

impl Command {
    /// Lets the command reach these hosts. Unless a layer sets the network's mode, this makes it
    /// `allow`.
    ///
    /// ```no_run
    /// let mut command = sandbox_kit::Command::new("pip");
    /// command.args(["install", "x"]).allow_host("*.example.com".parse()?).status()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn allow_host(&mut self, rule: HostRule) -> &mut Self {
        self.stack.grants.network.allow.push(rule);
        self
    }

    /// Refuses these hosts, whatever allows them.
    pub fn deny_host(&mut self, rule: HostRule) -> &mut Self {
        self.stack.grants.network.deny.push(rule);
        self
    }

    /// Lets the command send these requests. Their hosts then get no others.
    pub fn allow_request(&mut self, rule: RequestRule) -> &mut Self {
        self.stack.grants.network.requests.push(rule);
        self
    }

    /// Lets the command use the value of the caller's variable `name` on requests to these hosts, and
    /// allows them. The command's variable holds a placeholder. A [`Policy`](crate::Policy) can name
    /// another source, and the headers.
    ///
    /// ```no_run
    /// let mut command = sandbox_kit::Command::new("deploy");
    /// command.secret("API_TOKEN", "api.example.com".parse()?);
    /// let report = command.allow_request("GET api.example.com/v1/**".parse()?).status()?;
    /// println!("{:?}", report.secret_uses);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn secret(&mut self, name: impl Into<String>, hosts: HostRule) -> &mut Self {
        self.stack.grants.secrets.entry(name.into()).or_default().hosts.push(hosts);
        self
    }

    /// Lets `callback` decide about each host and port that no rule names, for instance by asking a
    /// user. The network's mode must be `allow`; its list may be empty.
    ///
    /// The callback may block, which delays only the connections that need an answer. It is called
    /// for one host at a time, and each answer is remembered for the run. It cannot overrule a deny
    /// rule or the operator's policy.
    pub fn ask_host(
        &mut self,
        callback: impl Fn(&Host, u16) -> bool + Send + Sync + 'static,
    ) -> &mut Self {
        let callback = Arc::new(callback);
        self.setting(move |request| request.ask_host = Some(callback.clone()))
    }

    /// Uses this proxy, with its resolver and its upstream proxy, instead of starting one for the
    /// run. Any number of runs can share a proxy, each under its own policy.
    pub fn proxy(&mut self, proxy: &Proxy) -> &mut Self {
        let proxy = proxy.clone();
        self.setting(move |request| request.proxy = Some(proxy.clone()))
    }
}
