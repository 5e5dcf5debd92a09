#!/usr/bin/env bash
# Sourced by the benchmark scripts: builds rbench, and gives them a scratch folder and a few helpers.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit
scripts/setup --tests
[[ -n ${SKIP_RELEASE_BUILD:-} ]] || cargo build --release --locked --quiet
export rbench=${CARGO_TARGET_DIR:-$PWD/target}/release/rbench
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# median COLUMN FILE
median() { cut -d' ' -f"$1" "$2" | sort -g | awk '{values[NR] = $1} END {print values[int((NR + 1) / 2)]}'; }

machine() { echo "$(nproc) cores of an $(awk -F': ' '/model name/ {print $2; exit}' /proc/cpuinfo)"; }

# publish NAME FILE: saves the file as results/NAME.md, and puts it between NAME's markers in docs/performance.md.
publish() {
  cp "$2" "results/$1.md"
  sed -i -e "/<!-- $1 -->/,/<!-- end of $1 -->/{//!d}" -e "/<!-- $1 -->/r results/$1.md" docs/performance.md
  cat "results/$1.md"
}
