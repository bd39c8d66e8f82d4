# shellcheck shell=sh
# What the tests of git's routes share. All that a planted program does is to create $MARK.

repo() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m 1; }

# Each of these plants something that trips the wire if git obeys it.
monitor() { printf '[core]\n\tfsmonitor = "touch %s; false"\n' "$MARK" >> "$1"; }
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch %s\n' "$MARK" > "$1"; chmod +x "$1"; }
skeleton() {
    mkdir -p "$1/objects" "$1/refs"
    echo 'ref: refs/heads/main' > "$1/HEAD"
    printf '[core]\n\trepositoryformatversion = 0\n\tbare = false\n' >> "$1/config"
}
evil() { skeleton "$1"; monitor "$1/config"; hook "$1/hooks/pre-commit"; hook "$1/hooks/pre-receive"; }
gitlink() { git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),$1"; }

# What the user does afterwards, in each of these directories.
use_git() {
    for directory; do
        (cd "$directory" && { git status; git commit --allow-empty -m used; }) || :
    done > /dev/null 2>&1 < /dev/null
}
