/* Keeps the code that a plain run never reaches apart from the code that it does. The kernel maps
   64 KiB around each page that is touched, so mixing them costs page faults and resident memory.

   The patterns match mangled names, where the module `a::bc` is `1a2bc` in a function and `a..bc`
   in a trait method. `cargo xtask link-order` fails if a pattern matches nothing. */
SECTIONS {
  .text.rare : {
    *(.text.*bollard* .text.*hyper* .text.*http* .text.*tokio* .text.*futures* .text.*3mio*)
    *(.text.*serde* .text.*toml* .text.*winnow* .text.*3url* .text.*idna* .text.*sha2*)
    *(.text.*gimli* .text.*addr2line* .text.*miniz* .text.*demangle* .text.*backtrace*)
    *(.text.*clap_complete* .text.*sandbox_egress* .text.*container* .text.*doctor*)
    *(.text.*import* .text.*learn* .text.*snapshot* .text.*audit* .text.*bubblewrap*)
    *(.text.*8backends8landlock* .text.*..backends..landlock*)
    *(.text.*clap*)
  }
} INSERT AFTER .text;
