#!/bin/sh
# Shows a grant, a denial and a limit, on files of its own. It needs sandbox-runner on PATH.
set -eu

directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
mkdir "$directory/project"
echo "a secret" >"$directory/secret"
cd "$directory/project"

echo "The current directory is writable:"
sandbox-runner -- sh -c 'echo hello >greeting && cat greeting'

echo "A file outside it is hidden:"
sandbox-runner -- cat ../secret || echo "status $?"

echo "Unless it is granted:"
sandbox-runner --read "$directory/secret" -- cat ../secret

echo "The report says why a run ended:"
sandbox-runner --timeout 100ms --report "$directory/report.json" -- sleep 60 || echo "status $?"
cat "$directory/report.json"
