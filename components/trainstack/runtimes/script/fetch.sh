# shellcheck shell=sh
# Fetch one commit, with its submodules, into a folder: FOLDER URL COMMIT
#
# The credentials stay in their variables. Git asks a helper for them, and only for the URL's own server, so that
# they are in no command line, no file and no message, and reach no server that a submodule or a redirect names.

trap 'exit 143' TERM
folder=$1 url=$2 commit=$3
command -v git >/dev/null || { echo 'the image has no git; name one that has in `filesImage`' >&2; exit 1; }
scheme=${url%%://*} host=${url#*://}
host=${host%%/*}
helper='!f() { [ "$1" != get ] || printf "username=%s\npassword=%s\n" "${TRAINSTACK_GIT_USERNAME:-git}" "$TRAINSTACK_GIT_PASSWORD"; }; f'
[ "$TRAINSTACK_GIT_PASSWORD" ] || helper=
# A Secret that was made from a file ends with a line break, which this drops.
TRAINSTACK_GIT_USERNAME=$(printf %s "$TRAINSTACK_GIT_USERNAME") TRAINSTACK_GIT_PASSWORD=$(printf %s "$TRAINSTACK_GIT_PASSWORD")
export GIT_TERMINAL_PROMPT=0 GIT_LFS_SKIP_SMUDGE=1

# The first helper is empty, which drops any that the image has: one of those might store the credentials.
# In the background, as a shell runs no trap before its command has ended.
run_git() {
  git -c credential.helper= -c "credential.$scheme://$host.helper=$helper" \
    -c "url.$scheme://$host/.insteadOf=git@$host:" -c "url.$scheme://$host/.insteadOf=ssh://git@$host/" \
    -c http.lowSpeedLimit=1 -c http.lowSpeedTime=300 "$@" &
  wait $!
}

fail() { echo "cannot fetch commit $commit of $url: $1" >&2; exit 1; }

# The training container may have another user.
umask 0
# An init container can run twice in one pod.
rm -rf "$folder" && mkdir "$folder" && cd "$folder" || exit
[ ${#commit} = 40 ] || export GIT_DEFAULT_HASH=sha256
git -c init.defaultBranch=main init -q && git remote add origin "$url" || exit
if ! run_git fetch -q --depth 1 origin "$commit"; then
  # Some servers give only whole branches and tags.
  run_git fetch -q --tags origin || fail 'the server cannot be reached, has no such repository, or wants other credentials in `secretRef`'
fi
git cat-file -e "$commit^{commit}" 2>/dev/null || fail 'the repository has no such commit; push it'
run_git checkout -q --detach "$commit^{commit}" || fail 'it cannot be checked out'
run_git submodule -q update --init --recursive || fail 'a submodule cannot be fetched'
