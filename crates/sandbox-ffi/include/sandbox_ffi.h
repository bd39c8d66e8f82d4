/* Runs a command that you do not trust, confined to what a policy grants.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * - A function that can fail returns NULL, or an error that the caller frees. Its result is
 *   stored through its last parameter, which is set to NULL on failure.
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
#define SANDBOX_ABI_VERSION 1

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
 * A buffer that the library allocated: JSON, environment variables, or a command's output.
 */
typedef struct sandbox_bytes sandbox_bytes;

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
 * A valid policy. It never changes, and any number of commands can use it.
 */
typedef struct sandbox_policy sandbox_policy;

/**
 * How a run ended, and what it wrote.
 */
typedef struct sandbox_result sandbox_result;

/**
 * A file descriptor, or on Windows a HANDLE.
 */
typedef ptrdiff_t sandbox_fd;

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
 * Uses `envp`, a NULL-terminated array of `NAME=VALUE`, in place of this process's environment.
 * The policy still filters it.
 */
sandbox_error *sandbox_command_set_parent_env(sandbox_command *command, const char *const *envp);

/**
 * Gives the command these bytes on its standard input. `data` may be NULL if `size` is 0.
 */
sandbox_error *sandbox_command_set_input(sandbox_command *command, const void *data, size_t size);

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

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SANDBOX_FFI_H */
