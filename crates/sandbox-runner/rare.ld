/* Keeps the code that a plain run never reaches apart from the code that it does. The kernel maps
   64 KiB around each page that is touched, so mixing them costs page faults and resident memory.

   The patterns match mangled names, where the module `a::bc` is `1a2bc` in a function and `a..bc`
   in a trait method. `cargo xtask link-order` fails if a pattern matches nothing. */
SECTIONS {
  /* The linker uses the first pattern that matches. Every run reaches these, although their names
     also match a pattern below. */
  .text.common : {
    *(.text.*7raw_vec* .text.*4core3fmt* .text.*3std3sys9backtrace* .text.*8textwrap*)
    *(.text.*7builder6os_str* .text.*9smallsort11insert_tail* .text.*9smallsort25insertion*)
  }
  .text.rare : {
    *(.text.*bollard* .text.*hyper* .text.*http* .text.*tokio* .text.*futures* .text.*3mio*)
    *(.text.*serde* .text.*toml* .text.*winnow* .text.*3url* .text.*idna* .text.*sha2*)
    *(.text.*gimli* .text.*addr2line* .text.*miniz* .text.*demangle* .text.*backtrace*)
    *(.text.*clap_complete* .text.*sandbox_egress* .text.*container* .text.*doctor*)
    *(.text.*import* .text.*learn* .text.*snapshot* .text.*audit* .text.*bubblewrap*)
    *(.text.*8backends8landlock* .text.*..backends..landlock*)
    *(.text.*7session5local* .text.*session..local* .text.*7session5shell* .text.*5named6holder*)
    *(.text.*5named5serve* .text.*6mounts4live* .text.*6mounts4late* .text.*4init11fork_server*)
    *(.text.*6rustls* .text.*rustls..* .text.*6webpki* .text.*4ring* .text.*ring_core* .text.*2h2*)
    *(.text.*rcgen* .text.*yasna* .text.*flate2* .text.*12interception* .text.*11trust_files*)
    *(.text.*clap* .text.*sandbox_changes* .text.*similar* .text.*14sandbox_runner7changes*)
    *(.text.*7session6remote* .text.*session..remote* .text.*8tracking8exchange*)
    *(.text.*sandbox_protocol* .text.*14sandbox_runner5serve*)
    *(.text.*14sandbox_policy6format* .text.*sandbox_policy..format* .text.*6layers7extends*)
    *(.text.*kubernetes* .text.*7explain* .text.*11sandbox_kit6compat* .text.*10cargo_home* .text.*10cargo_lock*)
    *(.text.*10git_config8document* .text.*10git_config7remotes* .text.*10git_config5merge*)
    *(.text.*7network8redirect* .text.*6cgroup10delegation* .text.*6cgroup7systemd*)
    *(.text.*core..pin* .text.*4sync4mpmc* .text.*BalancingContext* .text.*base64*)
    *(.text.*4sort6stable* .text.*8heapsort* .text.*4sort6shared9smallsort*)
  }
} INSERT AFTER .text;
