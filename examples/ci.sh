#!/bin/sh
# A CI gate. Usage: ci.sh [FOLDER FOR RESULTS]
set -eu
here=$(dirname "$0")
results=${1:-results}
mkdir -p "$results"

# In the log: which device the checks ran on.
clops devices

# One kernel against its golden tensor, with a picture of any error.
clops scale "$here/in.npy" --scale 2 --bias 1 --precision fp16 -o "$results/out.npy" --json >"$results/scale.json"
clops compare "$results/out.npy" "$here/golden.npy" --heatmap "$results/error.png"

# Many cases in one process.
clops test "$here/suite.toml" --junit "$results/junit.xml"
