# shellcheck shell=bash
# What the scripts share: installing packages and building. Source it from the repository's root.

WEFT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/weft
# shellcheck disable=SC2034 # For the scripts that source this one.
REAL_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

# shellcheck disable=SC2034
BUILD_PACKAGES=(
  ca-certificates ccache cmake g++ ninja-build pkg-config
  libabsl-dev libboost-dev libcli11-dev libcurl4-openssl-dev libgrpc++-dev libpcre2-dev
  libprotobuf-dev libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev
  prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc zlib1g-dev
  libbenchmark-dev libgmock-dev libgtest-dev
)

say() { printf '==> %s\n' "$*" >&2; }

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

  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "There is no sudo here. As root, run: apt-get install ${missing[*]}"
      return 1
    fi
    as_root=(sudo "${as_root[@]}")
    say "Installing with sudo: ${missing[*]}"
  else
    say "Installing: ${missing[*]}"
  fi
  "${as_root[@]}" apt-get -qq update >&2
  "${as_root[@]}" apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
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
