//! The flags that shape a policy. Each corresponds to a policy key, except those that say where it runs.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use sandbox_kit::policy::{
    Changes, HostRule, Inherit, Limit, Limits, Mount, NetworkMode, OnDenial, OnMaxOutput, Pull,
    RequestRule, Secret,
};
use sandbox_kit::{Command, Error, ErrorKind, Guarantee, Policy, Preset};

#[derive(Debug, Default, Args)]
pub struct PolicyOptions {
    /// Grant read access
    #[arg(long, value_name = "PATH", help_heading = "Common options")]
    read: Vec<PathBuf>,
    /// Grant read and write access
    #[arg(long, value_name = "PATH", help_heading = "Common options")]
    write: Vec<PathBuf>,
    /// Hide a path, or what a glob matches
    #[arg(long, value_name = "PATH_OR_GLOB", help_heading = "Common options")]
    deny: Vec<PathBuf>,
    /// Allow example.com, *.example.com, example.com:22, localhost:5432, an address or a range
    #[arg(long, value_name = "RULE", help_heading = "Common options")]
    allow_host: Vec<HostRule>,
    /// Open the network
    #[arg(long, help_heading = "Common options")]
    net: bool,
    /// Set an environment variable, or pass on those of yours that match this name or pattern
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "Common options")]
    env: Vec<OsString>,
    /// End the run after this long, as in 30s or 5m; 0 or none lifts any limit
    #[arg(long, value_name = "T", value_parser = Limits::parse_timeout, allow_hyphen_values = true, help_heading = "Common options")]
    timeout: Option<Limit<Duration>>,
    /// Record the workspace before and after the command, for `diff` and `undo`
    #[arg(long, help_heading = "Common options")]
    checkpoint: bool,
    /// Observe and report file and socket denials too
    #[arg(long, help_heading = "Common options")]
    audit: bool,
    /// Start from workspace (default), agent, read-only, scratch, container or unconfined
    #[arg(long, value_name = "NAME", help_heading = "Common options")]
    preset: Option<Preset>,
    /// Add a TOML or JSON policy file
    #[arg(long, value_name = "FILE", help_heading = "Common options")]
    policy: Vec<PathBuf>,

    /// Keep a path, or what a glob matches, from being changed
    #[arg(long, value_name = "PATH_OR_GLOB", help_heading = "Files")]
    deny_write: Vec<PathBuf>,
    /// Make a path, or what a glob matches, read as empty; it is denied in all else
    #[arg(long, value_name = "PATH_OR_GLOB", help_heading = "Files")]
    mask: Vec<PathBuf>,
    /// The project's directory, where relative paths start [default: the current directory]
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    workspace: Option<PathBuf>,
    /// One more directory that is treated as the workspace is
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    workspace_root: Vec<PathBuf>,
    /// Grant nothing for the current directory
    #[arg(long, conflicts_with = "workspace", help_heading = "Files")]
    no_workspace: bool,
    /// The command's working directory; this grants nothing
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    cwd: Option<PathBuf>,
    /// Mount SRC at DST, read-only unless rw
    #[arg(long, value_name = "SRC:DST[:ro|rw]", help_heading = "Files")]
    mount: Vec<OsString>,
    /// A directory that mounts may come from, besides the workspace
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    mount_root: Vec<PathBuf>,
    /// Let the command use a device, or those in a directory such as /dev/snd
    #[arg(long, value_name = "PATH", help_heading = "Files")]
    device: Vec<PathBuf>,
    /// Let the command use the NVIDIA, AMD and DRI devices
    #[arg(long, help_heading = "Files")]
    gpu: bool,

    /// Let the command use your variable NAME on requests to HOST, without being able to read it
    #[arg(long, value_name = "NAME@HOST", help_heading = "Network")]
    secret: Vec<String>,
    /// Expose a server in the sandbox on the same port of the host's loopback
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    publish: Vec<u16>,
    /// Allow requests such as 'GET example.com/api/**'; their host then gets no others
    #[arg(long, value_name = "RULE", help_heading = "Network")]
    allow_request: Vec<RequestRule>,
    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "RULE", help_heading = "Network")]
    deny_host: Vec<HostRule>,
    /// Let an allowed name resolve to an address that is not public
    #[arg(long, value_name = "RULE", help_heading = "Network")]
    private_host: Vec<HostRule>,
    /// Pin a name to an address
    #[arg(long, value_name = "NAME=IP", value_parser = parse_pin, help_heading = "Network")]
    resolve: Vec<(String, IpAddr)>,
    /// What to do after a refused connection: refuse (default) or kill
    #[arg(long, value_name = "ACTION", help_heading = "Network")]
    on_denial: Option<OnDenial>,
    /// Let the command reach one Unix socket of the host
    #[arg(long, value_name = "PATH", help_heading = "Network")]
    allow_socket: Vec<PathBuf>,
    /// On macOS, let the command look up a Mach service; the name may end in *
    #[arg(long, value_name = "NAME", help_heading = "Network")]
    allow_mach_service: Vec<String>,

    /// Which of your environment variables are inherited, except secrets: none, core (default) or
    /// all
    #[arg(long, value_name = "WHICH", help_heading = "Environment")]
    inherit_env: Option<Inherit>,

    /// Resident memory of the whole process tree, as in 512M
    #[arg(long, value_name = "SIZE", value_parser = Limits::parse_memory, allow_hyphen_values = true, help_heading = "Limits")]
    memory: Option<Limit<u64>>,
    /// CPU time, as a number of CPUs such as 2 or 0.5
    #[arg(long, value_name = "N", value_parser = Limits::parse_cpus, allow_hyphen_values = true, help_heading = "Limits")]
    cpus: Option<Limit<f64>>,
    /// Processes and threads at one time
    #[arg(long, value_name = "N", value_parser = Limits::parse_pids, allow_hyphen_values = true, help_heading = "Limits")]
    pids: Option<Limit<u32>>,
    /// Standard output and error together, as in 64M
    #[arg(long, value_name = "SIZE", value_parser = Limits::parse_max_output, allow_hyphen_values = true, help_heading = "Limits")]
    max_output: Option<Limit<u64>>,
    /// What to do when the output exceeds that: truncate (default), keep-tail or kill
    #[arg(long, value_name = "ACTION", help_heading = "Limits")]
    on_max_output: Option<OnMaxOutput>,

    /// Send the writes in the workspace to this stage, for `diff --stage` and `stage apply`
    #[arg(long, value_name = "NAME", help_heading = "Changes")]
    stage: Option<String>,
    /// Leave a path, or what a glob matches, out of checkpoints and of copies on other machines
    #[arg(long, value_name = "PATH_OR_GLOB", help_heading = "Changes")]
    exclude: Vec<PathBuf>,
    /// Refuse to run if a checkpoint or such a copy would hold more than this [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = Changes::parse_max_size, allow_hyphen_values = true, help_heading = "Changes")]
    max_checkpoint_size: Option<Limit<u64>>,

    /// auto (default), namespaces, landlock, bubblewrap, seatbelt, docker, podman, kubernetes or host
    #[arg(long, value_name = "NAME", help_heading = "Backends")]
    backend: Option<String>,
    /// The image for the docker, podman and kubernetes backends
    #[arg(long, help_heading = "Backends")]
    image: Option<String>,
    /// When to fetch that image: missing (default) or never
    #[arg(long, value_name = "WHEN", help_heading = "Backends")]
    pull: Option<Pull>,
    /// The engine's runtime or the cluster's runtime class, such as gVisor's runsc
    #[arg(long, value_name = "NAME", help_heading = "Backends")]
    runtime: Option<String>,
    /// Refuse to run unless this guarantee is enforced in full
    #[arg(long, value_name = "GUARANTEE", value_delimiter = ',', help_heading = "Backends")]
    require: Vec<Guarantee>,
    /// Run even if the backend cannot enforce this guarantee
    #[arg(long, value_name = "GUARANTEE", value_delimiter = ',', help_heading = "Backends")]
    waive: Vec<Guarantee>,

    /// Run on the machine that this command reaches, as in 'ssh build-7'; the workspace is copied there
    #[arg(long, value_name = "COMMAND", help_heading = "Other machines")]
    via: Option<OsString>,
    /// Use this directory of that machine as the workspace, and copy nothing
    #[arg(long, value_name = "DIR", help_heading = "Other machines")]
    remote_workspace: Option<PathBuf>,

    /// The context of kubectl [default: its current one]
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes")]
    kube_context: Option<String>,
    /// The pod's namespace [default: the context's]
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes")]
    kube_namespace: Option<String>,
    /// A static build of the runner, to copy into the pod
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    kube_runner: Option<PathBuf>,
    /// Share the warm pods of this pool, and their limits, with other runs and sessions
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes")]
    pool: Option<String>,
    /// How many pods that pool has [default: 1]
    #[arg(long, value_name = "N", help_heading = "Kubernetes")]
    pods: Option<u32>,
}

impl PolicyOptions {
    /// Builds the command for `argv`, a program and its arguments, under these options.
    pub fn command(&self, argv: &[OsString]) -> Result<Command, Error> {
        self.command_with(None, argv)
    }

    /// Like [`command`](Self::command), with one more policy file that applies before the others.
    pub fn command_with(
        &self,
        file: Option<&PathBuf>,
        argv: &[OsString],
    ) -> Result<Command, Error> {
        let mut command = Command::new(argv.first().map_or(OsStr::new("true"), |it| it));
        command.args(argv.iter().skip(1));
        self.apply(command, file)
    }

    /// Adds `file` and then these options to the policy layers of `command`.
    pub fn apply(&self, mut command: Command, file: Option<&PathBuf>) -> Result<Command, Error> {
        if let Some(preset) = self.preset {
            command.preset(preset);
        }
        for file in file.into_iter().chain(&self.policy) {
            command.policy_file(file);
        }
        if let Some(via) = &self.via {
            command.via(via);
        }
        if let Some(directory) = &self.remote_workspace {
            command.remote_workspace(directory);
        }
        command.named_policy("the flags", self.layer()?);
        Ok(command)
    }

    /// The layer that the flags stand for. A new flag does not compile until it sets a key here.
    #[deny(unused_variables)]
    fn layer(&self) -> Result<Policy, Error> {
        // `apply` handles the first four.
        let Self {
            policy: _,
            preset: _,
            via: _,
            remote_workspace: _,
            backend,
            waive,
            require,
            image,
            pull,
            runtime,
            audit,
            workspace,
            workspace_root,
            no_workspace,
            cwd,
            read,
            write,
            deny,
            deny_write,
            mask,
            mount,
            mount_root,
            allow_socket,
            allow_mach_service,
            device,
            gpu,
            checkpoint,
            stage,
            exclude,
            max_checkpoint_size,
            net,
            allow_host,
            secret,
            allow_request,
            deny_host,
            private_host,
            resolve,
            publish,
            on_denial,
            env,
            inherit_env,
            timeout,
            memory,
            cpus,
            pids,
            max_output,
            on_max_output,
            kube_context,
            kube_namespace,
            kube_runner,
            pool,
            pods,
        } = self;
        let mut layer = Policy::default();
        layer.backend.clone_from(backend);
        layer.waive.clone_from(waive);
        layer.require.clone_from(require);
        layer.audit = audit.then_some(true);
        layer.container.image.clone_from(image);
        layer.container.pull = *pull;
        layer.container.runtime.clone_from(runtime);

        let kubernetes = &mut layer.kubernetes;
        kubernetes.context.clone_from(kube_context);
        kubernetes.namespace.clone_from(kube_namespace);
        kubernetes.runner.clone_from(kube_runner);
        kubernetes.pool.clone_from(pool);
        kubernetes.pods = *pods;

        let files = &mut layer.filesystem;
        files.workspace.clone_from(workspace);
        files.workspace_roots.clone_from(workspace_root);
        files.no_workspace = no_workspace.then_some(true);
        files.cwd.clone_from(cwd);
        files.read.clone_from(read);
        files.write.clone_from(write);
        files.deny.clone_from(deny);
        files.deny_write.clone_from(deny_write);
        files.mask.clone_from(mask);
        files.devices.clone_from(device);
        files.gpu = gpu.then_some(true);
        files.mount_roots.clone_from(mount_root);
        files.mounts = mount.iter().map(Mount::parse).collect::<Result<_, _>>()?;

        layer.changes.checkpoint = checkpoint.then_some(true);
        layer.changes.stage.clone_from(stage);
        layer.changes.exclude.clone_from(exclude);
        layer.changes.max_size = *max_checkpoint_size;

        let network = &mut layer.network;
        network.mode = net.then_some(NetworkMode::Open);
        network.allow.clone_from(allow_host);
        network.deny.clone_from(deny_host);
        network.private.clone_from(private_host);
        network.resolve = resolve.iter().cloned().collect();
        network.publish.clone_from(publish);
        network.unix_sockets.clone_from(allow_socket);
        network.mach_services.clone_from(allow_mach_service);
        network.on_denial = *on_denial;
        network.requests.clone_from(allow_request);
        // clap's own message would quote the text, which may be a value that was given by mistake.
        for text in secret {
            let (name, Secret { hosts, .. }) = Secret::parse(text).map_err(|error| {
                Error::new(ErrorKind::InvalidArgument, format!("--secret: {error}"))
            })?;
            layer.secrets.entry(name).or_default().hosts.extend(hosts);
        }

        layer.env.inherit = *inherit_env;
        for entry in env {
            match clap_lex::OsStrExt::split_once(entry.as_os_str(), "=") {
                Some((name, value)) => drop(layer.env.set.insert(name.into(), value.into())),
                None => layer.env.pass.push(entry.clone()),
            }
        }

        let limits = &mut layer.limits;
        limits.timeout = *timeout;
        limits.memory = *memory;
        limits.cpus = *cpus;
        limits.pids = *pids;
        limits.max_output = *max_output;
        limits.on_max_output = *on_max_output;
        Ok(layer)
    }
}

fn parse_pin(text: &str) -> Result<(String, IpAddr), &'static str> {
    let pin = text.split_once('=').and_then(|(name, address)| {
        Some((name.to_owned(), address.trim_matches(['[', ']']).parse().ok()?))
    });
    pin.ok_or("write a name and an address, as in example.com=192.0.2.7")
}
