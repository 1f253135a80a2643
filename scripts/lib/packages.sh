# Installs the programs that a script needs. Source it.

# install_package DEBIAN_PACKAGE...
install_package() {
    if ! command -v apt-get >/dev/null; then
        echo "Please install $* and run this again: only Debian and Ubuntu packages are installed for you." >&2
        exit 1
    fi
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# need PROGRAM DEBIAN_PACKAGE
need() {
    command -v "$1" >/dev/null || install_package "$2"
}
