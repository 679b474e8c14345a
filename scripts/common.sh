# shellcheck shell=bash
# What the scripts share: the project's folders, the Debian packages that it needs, and how it is built.
# shellcheck disable=SC2034 # the scripts that source this file use its variables
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
build=$(readlink -m "${BUILD_DIR:-$root/build}")
cores=$(nproc)

build_packages=(build-essential cmake ninja-build pkg-config libhwloc-dev libjansson-dev)
demo_packages=("${build_packages[@]}" zlib1g-dev dataset-fashion-mnist)
python_packages=("${demo_packages[@]}" git python3-venv python3-dev)
# With Python's, since sudo would ask for its password unseen in the middle of ctest.
test_packages=("${python_packages[@]}" libcriterion-dev libzstd-dev liblz4-dev libglib2.0-dev openmpi-bin mpich
    procps locales)
compare_packages=("${build_packages[@]}" openmpi-bin libopenmpi-dev mpich libmpich-dev libgloo-dev
    python3-matplotlib)
lint_packages=("${test_packages[@]}" "${compare_packages[@]}" clang-format clang-tidy shellcheck)

say() {
    printf '==> %s\n' "$*" >&2
}

fail() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# On --help, prints the comment at the top of the calling script, and exits.
offer_help() {
    if [[ ${1-} == --help || ${1-} == -h ]]; then
        sed -n '/^# shellcheck/q; 2,$s/^# \?//p' "$0"
        exit 0
    fi
}

# report_circles HEADING: reads a graph as lines of "FROM TO". Prints each circle as "HEADING: A B ...", and then fails.
report_circles() {
    local loops
    loops=$(LC_ALL=C sort -u | LC_ALL=C tsort 2>&1 >/dev/null) && return
    awk -v heading="$1" '/input contains a loop/ { printf "%s%s:", (NR > 1 ? "\n" : ""), heading; next }
                         { sub(/^[^ ]*tsort: /, ""); printf " %s", $0 }
                         END { print "" }' <<<"$loops"
    return 1
}

# Installs those of the given Debian packages that are missing, and says so first.
need_packages() {
    if ! has dpkg-query || ! has apt-get; then
        say "This is not Debian or Ubuntu, so nothing is installed. Going on, in the hope that you have:"
        printf '      %s\n' "$@" | sort -u >&2
        return
    fi
    local package missing=() as_root=()
    for package in $(printf '%s\n' "$@" | sort -u); do
        [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) == *[ih]i* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        has sudo || fail "packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing the missing packages with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
    # One unreachable third-party source fails the update, but need not fail the installation.
    "${as_root[@]}" apt-get update -qq >&2 || say "Some package lists could not be updated."
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        "${missing[@]}" >&2 || fail "cannot install ${missing[*]} (on Ubuntu, is the universe repository on?)"
}

# conda_environment FOLDER PACKAGE...: makes it from conda-forge, unless it was made of the same packages before.
conda_environment() {
    [[ -e $1/asked-for && $(<"$1/asked-for") == "${*:2}" ]] && return
    has micromamba || fail "this needs micromamba on PATH, to install from conda-forge: ${*:2}"
    say "Installing from conda-forge into $1: ${*:2}"
    rm -rf "$1"
    local output
    output=$(micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" 2>&1) ||
        fail "micromamba failed:"$'\n'"$output"
    echo "${*:2}" >"$1/asked-for"
}

# configure FOLDER [CMAKE OPTION]... A folder that is already configured keeps its generator and options.
configure() {
    local generator="Unix Makefiles"
    has cmake || fail "cmake is not installed"
    has ninja && generator=Ninja
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-$generator} cmake -S "$root" -B "$@" >&2
}

# compile FOLDER [TARGET]...
compile() {
    say "Building in $1"
    cmake --build "$1" --parallel "$cores" ${2:+--target "${@:2}"} >&2
}

# Whether the build in the given folder has the GPU code.
has_cuda() {
    grep -q '\.cu"' "$1/compile_commands.json"
}

# prepare_python FOLDER REQUIREMENTS...: a virtual environment with those, and with a wheel of this checkout.
# Its adapter is cached in the build folder. PTX alone serves every GPU, and is the quickest to build.
# Like the CMake build, it has the GPU code only where there is a toolkit.
prepare_python() {
    local file pip=("$1/bin/python" -m pip --quiet)
    export XDG_CACHE_HOME=$build/cache
    [[ -e $1/bin/python ]] || python3 -m venv "$1"
    for file in "${@:2}"; do
        say "Installing with pip into $1: $(xargs <"$file")"
        "${pip[@]}" install --no-compile --requirement "$file" >&2
    done
    say "Building and installing the wheel"
    rm -rf "$1/wheel"
    CUDAARCHS=${CUDAARCHS:-75-virtual} "${pip[@]}" wheel --no-build-isolation --wheel-dir "$1/wheel" \
        --config-settings "build-dir=$build/wheel" --config-settings cmake.define.SHMCCL_CUDA=AUTO "$root" >&2
    "${pip[@]}" install --force-reinstall "$1"/wheel/*.whl >&2
}
