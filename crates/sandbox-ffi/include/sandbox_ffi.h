/* Runs a command that you do not trust, confined to what a policy grants.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * - A function that can fail returns NULL, or an error that the caller frees. Its result is
 *   stored through its last parameter, which is set to NULL or 0 on failure.
 * - The caller owns each handle that it is given, unless the pointer is const, and frees it with
 *   the `_free` of its type. A `_free` accepts NULL. No other call may be using the handle then.
 * - Any number of threads may use a handle at once through const pointers.
 * - Arguments are copied: the library keeps no pointer and closes no file descriptor of the caller's.
 * - Strings are NUL-terminated. Policies, messages and JSON are UTF-8. Arguments, environment
 *   variables and paths are any bytes on Unix, and UTF-8 on Windows.
 * - NULL for a handle or a string is an error. A function that cannot fail returns 0 or "" for it,
 *   unless it says otherwise.
 */

#ifndef SANDBOX_FFI_H
#define SANDBOX_FFI_H

/* Written by `cargo xtask header`, with cbindgen. */

#include <stddef.h>
#include <stdint.h>

/**
 * The version of the ABI that this header describes. It increases when something is added; nothing
 * is ever changed or removed.
 */
#define SANDBOX_ABI_VERSION 2

/**
 * A timeout that never expires. Any negative number means the same.
 */
#define SANDBOX_WAIT_FOREVER -1

/**
 * An argument is NULL, not UTF-8, or otherwise wrong.
 */
#define SANDBOX_ERROR_INVALID_ARGUMENT 1

/**
 * The policy cannot be read, or is not valid on this host.
 */
#define SANDBOX_ERROR_INVALID_POLICY 2

/**
 * The backend cannot work on this host.
 */
#define SANDBOX_ERROR_UNAVAILABLE 3

/**
 * The backend works, but cannot enforce all that the policy asks for.
 */
#define SANDBOX_ERROR_UNENFORCEABLE 4

/**
 * A step of setting up the sandbox failed.
 */
#define SANDBOX_ERROR_SETUP 5

/**
 * The program does not exist, or the policy hides it.
 */
#define SANDBOX_ERROR_NOT_FOUND 6

/**
 * The program exists but cannot be executed.
 */
#define SANDBOX_ERROR_NOT_EXECUTABLE 7

/**
 * The wait timed out, and the command is still running.
 */
#define SANDBOX_ERROR_STILL_RUNNING 8

/**
 * A bug in the library.
 */
#define SANDBOX_ERROR_INTERNAL 9

/**
 * The session has ended, or there is none of that name.
 */
#define SANDBOX_ERROR_SESSION_ENDED 10

/**
 * A file call failed. `sandbox_error_errno` says why.
 */
#define SANDBOX_ERROR_IO 11

/**
 * A path has changed since, so an undo or an apply has changed nothing.
 */
#define SANDBOX_ERROR_CONFLICT 12

/**
 * The connection to another machine was lost, or that machine broke the protocol.
 */
#define SANDBOX_ERROR_DISCONNECTED 13

/**
 * A regular file.
 */
#define SANDBOX_KIND_FILE 1

/**
 * A directory.
 */
#define SANDBOX_KIND_DIRECTORY 2

/**
 * A symlink.
 */
#define SANDBOX_KIND_SYMLINK 3

/**
 * A device, a FIFO or a socket.
 */
#define SANDBOX_KIND_OTHER 4

/**
 * Removes a file or a symlink.
 */
#define SANDBOX_REMOVE_FILE 1

/**
 * Removes an empty directory.
 */
#define SANDBOX_REMOVE_DIRECTORY 2

/**
 * Removes a directory with all that is in it, or a file.
 */
#define SANDBOX_REMOVE_TREE 3

/**
 * Standard output, or a terminal.
 */
#define SANDBOX_LOG_STDOUT 1

/**
 * Standard error.
 */
#define SANDBOX_LOG_STDERR 2

/**
 * Lines from the sandbox itself, such as what it has denied.
 */
#define SANDBOX_LOG_NOTICE 3

/**
 * Opens a file for reading.
 */
#define SANDBOX_OPEN_READ 1

/**
 * Creates or empties a file, and opens it for writing.
 */
#define SANDBOX_OPEN_WRITE 2

/**
 * Opens a file for writing at its end, and creates it if it is missing.
 */
#define SANDBOX_OPEN_APPEND 3

/**
 * SIGHUP.
 */
#define SANDBOX_SIGNAL_HUP 1

/**
 * SIGINT.
 */
#define SANDBOX_SIGNAL_INT 2

/**
 * SIGQUIT.
 */
#define SANDBOX_SIGNAL_QUIT 3

/**
 * Kills the whole process tree.
 */
#define SANDBOX_SIGNAL_KILL 9

/**
 * SIGUSR1.
 */
#define SANDBOX_SIGNAL_USR1 10

/**
 * SIGUSR2.
 */
#define SANDBOX_SIGNAL_USR2 12

/**
 * SIGTERM.
 */
#define SANDBOX_SIGNAL_TERM 15

/**
 * SIGCONT.
 */
#define SANDBOX_SIGNAL_CONT 18

/**
 * SIGTSTP.
 */
#define SANDBOX_SIGNAL_TSTP 20

/**
 * A buffer that the library allocated: JSON, environment variables, or a command's output.
 */
typedef struct sandbox_bytes sandbox_bytes;

/**
 * The checkpoints and stages of one workspace. A run makes them if its policy has a `changes` table.
 */
typedef struct sandbox_changes sandbox_changes;

/**
 * A command that was started.
 */
typedef struct sandbox_child sandbox_child;

/**
 * A program, its arguments, its input and its policies. It can be run any number of times.
 */
typedef struct sandbox_command sandbox_command;

/**
 * The reason why a call failed.
 */
typedef struct sandbox_error sandbox_error;

/**
 * A file in a session that is open for reading or for writing.
 */
typedef struct sandbox_file sandbox_file;

/**
 * The entries of a directory, sorted by name.
 */
typedef struct sandbox_listing sandbox_listing;

/**
 * A part of the output of a detached command, or of what a command has left in the background.
 */
typedef struct sandbox_log sandbox_log;

/**
 * A valid policy. It never changes, and any number of commands can use it.
 */
typedef struct sandbox_policy sandbox_policy;

/**
 * How a run ended, and what it wrote.
 */
typedef struct sandbox_result sandbox_result;

/**
 * One sandbox that runs many commands. They share its /tmp, its loopback and its processes.
 */
typedef struct sandbox_session sandbox_session;

/**
 * A file descriptor, or on Windows a HANDLE.
 */
typedef ptrdiff_t sandbox_fd;

/**
 * The metadata of a file, as a command sees it. Its layout never changes.
 */
typedef struct {
  /**
   * One of `SANDBOX_KIND_*`.
   */
  uint32_t kind;
  /**
   * Its permission bits.
   */
  uint32_t mode;
  /**
   * Its size in bytes.
   */
  uint64_t size;
  /**
   * When its contents last changed, in nanoseconds since 1970.
   */
  int64_t modified_ns;
} sandbox_stat;

/**
 * Selects the default for a stream: the command's input bytes, if any, or captured output.
 */
#define SANDBOX_FD_DEFAULT -1

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Returns the library's ABI version. The library works with any program whose
 * `SANDBOX_ABI_VERSION` is not greater.
 */
uint32_t sandbox_abi_version(void);

/**
 * Returns the library's release, such as "1.2.3", as a static string.
 */
const char *sandbox_version(void);

/**
 * Describes what each backend can enforce on this host, as `sandbox-runner doctor --json` does.
 */
sandbox_error *sandbox_doctor(sandbox_bytes **json);

/**
 * Returns the bytes, followed by a NUL. They are valid as long as the handle, and may contain NULs
 * themselves.
 */
const char *sandbox_bytes_data(const sandbox_bytes *bytes);

/**
 * Returns the number of bytes, without the terminating NUL.
 */
size_t sandbox_bytes_size(const sandbox_bytes *bytes);

/**
 * Frees a buffer. The buffers of a result are const, and are freed with the result.
 */
void sandbox_bytes_free(sandbox_bytes *bytes);

/**
 * Opens the checkpoints and stages of a workspace. It need not have any yet.
 */
sandbox_error *sandbox_changes_open(const char *workspace, sandbox_changes **changes);

/**
 * Opens the checkpoints and stages of a session's workspace, which can be used while it goes on.
 */
sandbox_error *sandbox_session_changes(const sandbox_session *session, sandbox_changes **changes);

/**
 * Records a session's workspace as it is now, and gives the checkpoint's id.
 */
sandbox_error *sandbox_session_checkpoint(const sandbox_session *session, sandbox_bytes **id);

/**
 * Describes the checkpoints as a JSON array, the oldest first.
 */
sandbox_error *sandbox_changes_checkpoints(const sandbox_changes *changes, sandbox_bytes **json);

/**
 * Describes the stages as a JSON array.
 */
sandbox_error *sandbox_changes_stages(const sandbox_changes *changes, sandbox_bytes **json);

/**
 * Describes changes as `sandbox-runner diff --json` does: those `since` a checkpoint, those of a `stage`
 * or, if both are NULL, those that `sandbox_changes_undo` would take back.
 */
sandbox_error *sandbox_changes_diff(const sandbox_changes *changes,
                                    const char *since,
                                    const char *stage,
                                    sandbox_bytes **json);

/**
 * Gives the same changes as a patch for `git apply`. It is held in memory, and may contain any bytes.
 */
sandbox_error *sandbox_changes_patch(const sandbox_changes *changes,
                                     const char *since,
                                     const char *stage,
                                     sandbox_bytes **patch);

/**
 * Returns the workspace `to` a checkpoint or, if that is NULL, takes back the latest run or apply. `paths`
 * is NULL for all, or a NULL-terminated array of paths relative to the workspace. If `force` is 0, a path
 * that has changed since gives `SANDBOX_ERROR_CONFLICT`. After any error the workspace is as it was.
 */
sandbox_error *sandbox_changes_undo(const sandbox_changes *changes,
                                    const char *to,
                                    const char *const *paths,
                                    int32_t force,
                                    sandbox_bytes **json);

/**
 * Makes a stage's changes in the workspace, and removes the stage unless some remain. `paths` and `force`
 * are as for `sandbox_changes_undo`, which takes this back.
 */
sandbox_error *sandbox_changes_apply(const sandbox_changes *changes,
                                     const char *stage,
                                     const char *const *paths,
                                     int32_t force,
                                     sandbox_bytes **json);

/**
 * Removes a stage that no run or session is using.
 */
sandbox_error *sandbox_changes_discard(const sandbox_changes *changes, const char *stage);

/**
 * Copies a stage, which may be in use, under a new name.
 */
sandbox_error *sandbox_changes_fork(const sandbox_changes *changes,
                                    const char *stage,
                                    const char *name);

/**
 * Frees the handle. The checkpoints and stages stay.
 */
void sandbox_changes_free(sandbox_changes *changes);

/**
 * Waits until the run has ended and is cleaned up. After `timeout_ms` it fails with
 * `SANDBOX_ERROR_STILL_RUNNING`, and the run continues; a timeout of 0 polls. Each successful wait
 * returns a separate result with the same content.
 */
sandbox_error *sandbox_child_wait(const sandbox_child *child,
                                  int64_t timeout_ms,
                                  sandbox_result **result);

/**
 * Kills the command's process tree without waiting, and the run ends as "cancelled". It has no
 * effect on a run that has ended. Any thread may call this, but a signal handler may not.
 */
sandbox_error *sandbox_child_cancel(const sandbox_child *child);

/**
 * Sends one of `SANDBOX_SIGNAL_*`. It has no effect on a command that has ended.
 */
sandbox_error *sandbox_child_signal(const sandbox_child *child, uint32_t signal);

/**
 * Sets the size of the terminal that a session's command was given.
 */
sandbox_error *sandbox_child_resize(const sandbox_child *child, uint16_t rows, uint16_t columns);

/**
 * Returns a command's id in its session, or 0 if it runs in none.
 */
uint64_t sandbox_child_id(const sandbox_child *child);

/**
 * Frees a child. If the command is still running, this kills its process tree and waits for the
 * clean-up.
 */
void sandbox_child_free(sandbox_child *child);

/**
 * Creates a command from the NULL-terminated `argv`. Its first entry is a path, or a name on the
 * command's PATH; no shell is involved. The command has the default policy and no input.
 */
sandbox_error *sandbox_command_new(const char *const *argv, sandbox_command **command);

/**
 * Adds a policy as one more layer: lists append, and a later scalar wins. The operator's
 * `SANDBOX_POLICY` always applies too.
 */
sandbox_error *sandbox_command_add_policy(sandbox_command *command, const sandbox_policy *policy);

/**
 * Adds a policy file as a layer, after those that it extends. It is read at each start, and is
 * read-only inside the sandbox.
 */
sandbox_error *sandbox_command_add_policy_file(sandbox_command *command, const char *path);

/**
 * Grants this directory as the workspace, in place of the current directory.
 */
sandbox_error *sandbox_command_set_workspace(sandbox_command *command, const char *path);

/**
 * Runs the command, or a session that starts from it, on the machine that `via` reaches, such as
 * "ssh build-7". The workspace is copied there, and its changes are applied here at the end.
 */
sandbox_error *sandbox_command_set_via(sandbox_command *command, const char *via);

/**
 * Uses this directory of the other machine as the workspace, and copies nothing.
 */
sandbox_error *sandbox_command_set_remote_workspace(sandbox_command *command, const char *path);

/**
 * Uses `envp`, a NULL-terminated array of `NAME=VALUE`, in place of this process's environment.
 * The policy still filters it.
 */
sandbox_error *sandbox_command_set_parent_env(sandbox_command *command, const char *const *envp);

/**
 * Gives the command these bytes on its standard input. `data` may be NULL if `size` is 0.
 */
sandbox_error *sandbox_command_set_input(sandbox_command *command, const void *data, size_t size);

/**
 * Sets the command's working directory. This grants nothing. A session's shell takes it as a `cd`.
 */
sandbox_error *sandbox_command_set_cwd(sandbox_command *command, const char *path);

/**
 * Sets one environment variable. A session's shell takes it as an `export`.
 */
sandbox_error *sandbox_command_set_env(sandbox_command *command,
                                       const char *name,
                                       const char *value);

/**
 * Ends the command after this long, in place of its policy's timeout. 0 means no limit but the operator's.
 */
sandbox_error *sandbox_command_set_timeout(sandbox_command *command,
                                           uint64_t timeout_ms);

/**
 * Caps standard output and error together, in place of its policy's cap. 0 means no limit but the
 * operator's. `action` is "truncate", "keep-tail" or "kill", or NULL for the policy's.
 */
sandbox_error *sandbox_command_set_max_output(sandbox_command *command,
                                              uint64_t bytes,
                                              const char *action);

/**
 * Describes what would be allowed and how it would be enforced, as `sandbox-runner explain --json`
 * does. Nothing is run. It fails if the policy cannot be enforced on this host.
 */
sandbox_error *sandbox_command_explain(const sandbox_command *command, sandbox_bytes **json);

/**
 * Runs the command, waits for it to end, and captures its output. An error means that it never
 * started. Any later failure is described by the result.
 */
sandbox_error *sandbox_command_run(const sandbox_command *command, sandbox_result **result);

/**
 * Starts the command with duplicates of three file descriptors, any of which may be
 * `SANDBOX_FD_DEFAULT`. The caller may close its own, and free the command, as soon as this
 * returns.
 */
sandbox_error *sandbox_command_spawn(const sandbox_command *command,
                                     sandbox_fd stdin_fd,
                                     sandbox_fd stdout_fd,
                                     sandbox_fd stderr_fd,
                                     sandbox_child **child);

/**
 * Frees a command. The children that were spawned from it keep running.
 */
void sandbox_command_free(sandbox_command *command);

/**
 * Returns one of `SANDBOX_ERROR_*`; later versions may add more. Returns 0 only for NULL.
 */
uint32_t sandbox_error_code(const sandbox_error *error);

/**
 * Returns a message that says what failed, why, and how to fix it. It is valid as long as the
 * error.
 */
const char *sandbox_error_message(const sandbox_error *error);

/**
 * Returns the errno that a command would have got from a file call that failed, or else 0.
 */
int32_t sandbox_error_errno(const sandbox_error *error);

/**
 * Frees an error.
 */
void sandbox_error_free(sandbox_error *error);

/**
 * Reads and validates a policy: JSON if it starts with `{`, else TOML. "" is the default policy.
 * Its `extends` may name a preset but not a file.
 */
sandbox_error *sandbox_policy_parse(const char *text, sandbox_policy **policy);

/**
 * Writes the policy as JSON in its canonical spelling, which `sandbox_policy_parse` reads back.
 */
sandbox_error *sandbox_policy_to_json(const sandbox_policy *policy, sandbox_bytes **json);

/**
 * Filters `envp`, a NULL-terminated array of `NAME=VALUE`, as a run would: by the policy, and by
 * the operator's `SANDBOX_POLICY`. `kept` gets the remaining entries, sorted by name, each
 * followed by a NUL.
 */
sandbox_error *sandbox_policy_filter_env(const sandbox_policy *policy,
                                         const char *const *envp,
                                         sandbox_bytes **kept);

/**
 * Frees a policy. Commands that it was added to keep their copy.
 */
void sandbox_policy_free(sandbox_policy *policy);

/**
 * Returns the status that `sandbox-runner` would exit with: the command's own, 128+N for signal N,
 * 124 if it timed out, or 137 if it was killed or cancelled. The report tells these apart. Returns
 * -1 for NULL.
 */
int32_t sandbox_result_status(const sandbox_result *result);

/**
 * Returns the captured standard output. It is valid as long as the result.
 */
const sandbox_bytes *sandbox_result_stdout(const sandbox_result *result);

/**
 * Returns the captured standard error. It is valid as long as the result.
 */
const sandbox_bytes *sandbox_result_stderr(const sandbox_result *result);

/**
 * Returns the report, as JSON of the schema "sandbox-report-v1". It is valid as long as the
 * result.
 */
const sandbox_bytes *sandbox_result_report(const sandbox_result *result);

/**
 * Frees a result.
 */
void sandbox_result_free(sandbox_result *result);

/**
 * Starts a session under a policy. The preset is "agent" unless the policy extends another.
 */
sandbox_error *sandbox_session_start(const sandbox_policy *policy, sandbox_session **session);

/**
 * Starts a session with the policies, the workspace and the environment of a command, whose program and
 * input are not used. `shell` is "bash", "zsh" or "sh", or the path of one. NULL means bash, or else sh.
 */
sandbox_error *sandbox_session_start_from(const sandbox_command *command,
                                          const char *shell,
                                          sandbox_session **session);

/**
 * Connects to a session that `sandbox-runner session start` has started. Freeing the handle does not end
 * it.
 */
sandbox_error *sandbox_session_connect(const char *name,
                                       sandbox_session **session);

/**
 * Describes this user's named sessions, as a JSON array.
 */
sandbox_error *sandbox_session_list(sandbox_bytes **json);

/**
 * Describes a session as JSON: its backend, its workspace, its grants and its live commands.
 */
sandbox_error *sandbox_session_info(const sandbox_session *session, sandbox_bytes **json);

/**
 * Lets a session's commands reach the hosts of a rule, such as "example.com", also if the network began
 * off.
 */
sandbox_error *sandbox_session_allow_host(const sandbox_session *session,
                                          const char *rule);

/**
 * Lets a session's commands read a path and, if `writable` is not 0, change it.
 */
sandbox_error *sandbox_session_allow_path(const sandbox_session *session,
                                          const char *path,
                                          int32_t writable);

/**
 * Exposes a server in a session on the same port of the host's loopback.
 */
sandbox_error *sandbox_session_publish(const sandbox_session *session, uint16_t port);

/**
 * Renews a secret that a session was started with. If `value` is NULL, the secret's file is read again,
 * or its variable is read in this process.
 */
sandbox_error *sandbox_session_renew_secret(const sandbox_session *session,
                                            const char *name,
                                            const char *value);

/**
 * Ends a session with all its processes, and waits for the clean-up. `notices` gets what the last checks
 * have found, as lines for the user. Later calls fail with `SANDBOX_ERROR_SESSION_ENDED`.
 */
sandbox_error *sandbox_session_stop(const sandbox_session *session,
                                    sandbox_bytes **notices);

/**
 * Frees a session. One that this program has started ends once it and its commands have been freed. Its
 * children and its open files do not keep it alive.
 */
void sandbox_session_free(sandbox_session *session);

/**
 * Creates a command that runs in a session, from the NULL-terminated `argv`. It has the session's policy,
 * directory and environment. What it leaves in the background lives on, and writes to its log.
 */
sandbox_error *sandbox_session_command(const sandbox_session *session,
                                       const char *const *argv,
                                       sandbox_command **command);

/**
 * Creates a command that runs a script in a session's shell, which keeps its directory, variables,
 * functions and options from one call to the next.
 */
sandbox_error *sandbox_session_shell(const sandbox_session *session,
                                     const char *script,
                                     sandbox_command **command);

/**
 * Creates a command that runs the same shell interactively. Give it a terminal.
 */
sandbox_error *sandbox_session_interactive_shell(const sandbox_session *session,
                                                 sandbox_command **command);

/**
 * Gives a session's command a terminal of this size. Its input is typed there, followed by Ctrl-D, and
 * all that the terminal shows is its standard output.
 */
sandbox_error *sandbox_command_set_terminal(sandbox_command *command,
                                            uint16_t rows,
                                            uint16_t columns);

/**
 * Starts a session's command with no input and with its output in a log, and stores its id.
 */
sandbox_error *sandbox_command_detach(const sandbox_command *command, uint64_t *id);

/**
 * Sends one of `SANDBOX_SIGNAL_*` to a command's process group, and to what it has left in the
 * background. `SANDBOX_SIGNAL_KILL` waits until all of that is gone.
 */
sandbox_error *sandbox_session_signal(const sandbox_session *session, uint64_t id, uint32_t signal);

/**
 * Sends SIGTERM to a command's process tree, kills it a second later, and waits until it is gone.
 */
sandbox_error *sandbox_session_terminate(const sandbox_session *session, uint64_t id);

/**
 * Reads a file of up to 1 GiB. A confined process makes this and each other file call, so it can do what
 * a command can. A relative path starts at the session's directory.
 */
sandbox_error *sandbox_session_read(const sandbox_session *session,
                                    const char *path,
                                    sandbox_bytes **contents);

/**
 * Creates or replaces a file. `data` may be NULL if `size` is 0.
 */
sandbox_error *sandbox_session_write(const sandbox_session *session,
                                     const char *path,
                                     const void *data,
                                     size_t size);

/**
 * Describes a file. A symlink is followed unless `follow` is 0.
 */
sandbox_error *sandbox_session_stat(const sandbox_session *session,
                                    const char *path,
                                    int32_t follow,
                                    sandbox_stat *stat);

/**
 * Lists a directory.
 */
sandbox_error *sandbox_session_read_dir(const sandbox_session *session,
                                        const char *path,
                                        sandbox_listing **listing);

/**
 * Returns the name of the entry at `index`, or NULL past the last. It is valid as long as the listing.
 */
const sandbox_bytes *sandbox_listing_name(const sandbox_listing *listing,
                                          size_t index);

/**
 * Returns which of `SANDBOX_KIND_*` the entry at `index` is, or 0 past the last.
 */
uint32_t sandbox_listing_kind(const sandbox_listing *listing, size_t index);

/**
 * Frees a listing.
 */
void sandbox_listing_free(sandbox_listing *listing);

/**
 * Makes a directory. Unless `parents` is 0, it also makes those above it, and accepts one that exists.
 */
sandbox_error *sandbox_session_mkdir(const sandbox_session *session,
                                     const char *path,
                                     int32_t parents);

/**
 * Renames a file or a directory, and replaces a file at `to`.
 */
sandbox_error *sandbox_session_rename(const sandbox_session *session,
                                      const char *from,
                                      const char *to);

/**
 * Removes a path as `what`, one of `SANDBOX_REMOVE_*`, says. No symlink is followed.
 */
sandbox_error *sandbox_session_remove(const sandbox_session *session,
                                      const char *path,
                                      uint32_t what);

/**
 * Reads a command's log from the position `from`, which is 0 at first and then `sandbox_log_next`. If
 * there is nothing yet, it waits for at most `wait_ms`, or with `SANDBOX_WAIT_FOREVER` until there is.
 */
sandbox_error *sandbox_session_log(const sandbox_session *session,
                                   uint64_t id,
                                   uint64_t from,
                                   int64_t wait_ms,
                                   sandbox_log **log);

/**
 * Returns the bytes of the chunk at `index`, or NULL past the last. They are valid as long as the log.
 */
const sandbox_bytes *sandbox_log_chunk(const sandbox_log *log,
                                       size_t index);

/**
 * Returns which of `SANDBOX_LOG_*` the chunk at `index` came from, or 0 past the last.
 */
uint32_t sandbox_log_stream(const sandbox_log *log, size_t index);

/**
 * Returns the position from which to read on.
 */
uint64_t sandbox_log_next(const sandbox_log *log);

/**
 * Returns how many bytes before these chunks were dropped, since only the last MiB is kept.
 */
uint64_t sandbox_log_dropped(const sandbox_log *log);

/**
 * Returns 1 if there can be more output, and else 0.
 */
int32_t sandbox_log_is_running(const sandbox_log *log);

/**
 * Returns the report of a detached command that has ended, or else NULL. It is valid as long as the log.
 */
const sandbox_bytes *sandbox_log_report(const sandbox_log *log);

/**
 * Frees a log.
 */
void sandbox_log_free(sandbox_log *log);

/**
 * Opens a file of any size. `mode` is one of `SANDBOX_OPEN_*`.
 */
sandbox_error *sandbox_session_open(const sandbox_session *session,
                                    const char *path,
                                    uint32_t mode,
                                    sandbox_file **file);

/**
 * Reads at most `size` bytes, and stores how many. That is 0 only at the end of the file. If the file is
 * cut short, the last read fails.
 */
sandbox_error *sandbox_file_read(const sandbox_file *file,
                                 void *buffer,
                                 size_t size,
                                 size_t *count);

/**
 * Writes all of these bytes. `data` may be NULL if `size` is 0.
 */
sandbox_error *sandbox_file_write(const sandbox_file *file, const void *data, size_t size);

/**
 * Ends the writing. The data is known to have arrived only once this has succeeded.
 */
sandbox_error *sandbox_file_finish(const sandbox_file *file);

/**
 * Frees a file. If it was not finished, the last writes may be lost.
 */
void sandbox_file_free(sandbox_file *file);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SANDBOX_FFI_H */
