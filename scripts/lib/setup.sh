# shellcheck shell=bash
# What the scripts share: installing packages and building. Source it from the repository's root.

WEFT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/weft
# shellcheck disable=SC2034 # For the scripts that source this one.
REAL_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

# shellcheck disable=SC2034
BUILD_PACKAGES=(
  ca-certificates ccache cmake g++ ninja-build pkg-config python3-venv
  libabsl-dev libboost-dev libcli11-dev libcurl4-openssl-dev libedit-dev libgrpc++-dev
  libpcre2-dev libprotobuf-dev libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev
  nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc zlib1g-dev
  libbenchmark-dev libgmock-dev libgtest-dev
)
# What CPack needs to work out a .deb's dependencies.
# shellcheck disable=SC2034
CPACK_PACKAGES=(dpkg-dev file)

say() { printf '==> %s\n' "$*" >&2; }

as_root() {
  if ((EUID == 0)); then
    DEBIAN_FRONTEND=noninteractive "$@"
  elif command -v sudo >/dev/null; then
    say "With sudo: $*"
    sudo env DEBIAN_FRONTEND=noninteractive "$@"
  else
    say "There is no sudo here. As root, run: $*"
    return 1
  fi
}

# Installs those of the Debian packages that are missing. Elsewhere, lists them and carries on.
need_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so install your system's equivalents of: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  say "Installing: ${missing[*]}"
  as_root apt-get -qq update >&2 || return
  as_root apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_programs NAME PACKAGE... puts conda-forge's packages on the PATH. Without micromamba it
# says so, and the tests that need them skip.
conda_programs() {
  local folder=$WEFT_CACHE/$1
  shift
  PATH=$PATH:$folder/bin
  [[ $(cat "$folder/complete" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    say "There is no micromamba, so tests that need these skip unless you have them: $*"
    return
  fi
  say "Installing into $folder: $*"
  rm -rf "$folder"
  micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@" >&2 || return
  echo "$*" >"$folder/complete"
}

# Puts prometheus and promtool on the PATH. The packages are only unpacked, since installing them
# would start a service. Ubuntu has one for each, and Debian 12 one for both.
prometheus_programs() {
  local folder=$WEFT_CACHE/prometheus program
  PATH=$PATH:$folder/usr/bin
  for program in prometheus promtool; do
    if command -v "$program" >/dev/null || ! command -v apt-get >/dev/null; then continue; fi
    say "Unpacking $program into $folder"
    mkdir -p "$folder"
    (
      cd "$folder" || exit
      download() { apt-get -qq -o APT::Sandbox::User=root download "$program"; }
      download 2>/dev/null || { as_root apt-get -qq update && download; } || exit
      dpkg-deb --extract "$program"_*.deb . && rm "$program"_*.deb
    ) >&2 || return
  done
}

# Prints the folder of a virtual environment that holds the requirements file's packages.
python_environment() {
  local requirements=$1 folder
  folder=$WEFT_CACHE/venv-$({ cat "$requirements" && python3 -VV; } | sha256sum | cut -c1-12)
  if [[ ! -e $folder/complete ]]; then
    say "Installing the Python packages of $requirements into $folder"
    python3 -m venv --clear "$folder" >&2 || return
    "$folder/bin/pip" install --quiet --no-compile -r "$requirements" >&2 || return
    touch "$folder/complete"
  fi
  echo "$folder"
}

# Lets checkouts in different folders share compiled objects.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

# configure PRESET [CMAKE OPTION...]. Also passes on $WEFT_CMAKE_OPTIONS. Quiet but for what Weft
# has to say, unless it fails.
configure() {
  local preset=$1 options output
  shift
  read -ra options <<<"${WEFT_CMAKE_OPTIONS:-}"
  scripts/xgrammar || return
  if ! output=$(cmake --preset "$preset" "${options[@]}" "$@" 2>&1); then
    echo "$output" >&2
    return 1
  fi
  sed -n 's/^-- Weft: /==> /p' <<<"$output" >&2
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  say "Building ${*:-everything} ($preset)"
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target "$@"} >&2
}
