# Throw-away Debian roots, for the tests of the package and the image. Source lib.sh first.
# shellcheck shell=bash

# Prints the path of a tar file of a minimal Debian 12, which it makes from apt's mirror the first time.
base_archive() {
    local archive=$ROOT/build-base/bookworm.tar mirror folder
    if [[ ! -f $archive ]]; then
        need_packages debootstrap debian-archive-keyring
        # shellcheck disable=SC2016 # apt expands it
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        [[ $mirror ]] || die "apt knows no Debian mirror: run apt-get update"
        say "Making a minimal Debian"
        folder=$SCRATCH/debootstrap
        as_root debootstrap --variant=minbase bookworm "$folder" "$mirror" >/dev/null || die "debootstrap failed"
        mkdir -p "${archive%/*}"
        as_root tar --create --directory "$folder" --exclude '*.deb' . >"$archive.part" || die "tar failed"
        mv "$archive.part" "$archive"
    fi
    echo "$archive"
}

# expect WHAT WANTED GOT
expect() {
    [[ $3 == "$2" ]] || die "$1: expected '$2', but got '$3'"
    say "ok: $1"
}
