# Runs in the target's shell, after the settings that startup.py puts before it. It keeps to what dash, BusyBox and
# Android's mksh and toybox all have.

# Each message is a line that starts with the token, so that no login banner can pass for one.
say() {
  echo "
$token $*"
}

# Sets $target, and $known to the hash of the agent that the host has built for it, if any.
is_target() {
  [ -z "$target" ] && [ "$cpu" = "$2" ] && [ -e "$3" ] && target=$1 known=$4
}

has_hash() {
  case $(sha1sum 2>/dev/null <"$1") in "$2"*) return 0 ;; esac
  return 1
}

# Only this user may write in the folder, so that nobody else can swap the agent.
make_folder() {
  if [ -z "$base" ]; then
    base=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}
    case $target in android-*) [ -w /data/local/tmp ] && base=/data/local/tmp ;; esac
  fi
  folder=$base/clops-agent-$(id -u)
  (umask 077 && mkdir -p "$folder") && [ -O "$folder" ] && [ ! -L "$folder" ] && chmod 700 "$folder" && return
  say no-folder "$folder"
  exit 1
}

# Becomes the agent with this hash, if it is here.
start() {
  has_hash "$folder/$1" "$1" || return
  [ -x "$folder/$1" ] || chmod 700 "$folder/$1"
  # PoCL keeps a work-group's private variables on one thread's stack.
  case $target in linux-*) ulimit -s 262144 2>/dev/null ;; esac
  run_agent "$folder/$1"
}

# Takes an agent of this hash and size from standard input. It appears whole or not at all, for others who start now.
install() {
  part=$folder/part-$token
  say send
  dd bs=1 count="$2" 2>/dev/null >"$part" && has_hash "$part" "$1" && chmod 700 "$part" && mv -f "$part" "$folder/$1"
  rm -f "$part"
  start "$1"
  say not-copied "$folder"
  exit 1
}

begin() {
  cpu=$(uname -m) target=
  [ "$cpu" = armv8l ] && cpu=aarch64 # So says a 32-bit shell on a 64-bit Android.
  find_target
  if [ -z "$target" ]; then
    case $cpu in aarch64 | x86_64) libc=" without 64-bit glibc or bionic" ;; *) libc= ;; esac
    say unsupported "$(uname -s) on $(uname -m)$libc"
    exit 1
  fi
  make_folder
  [ -z "$known" ] || start "$known"
  say missing "$target"
}
