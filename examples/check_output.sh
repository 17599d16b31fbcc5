#!/usr/bin/env bash
# check_output.sh NAME PROGRAM: runs an example on the emulator and checks what it prints.
set -euo pipefail

readonly program=$2
export TIDELINE_DRIVER=emulator TIDELINE_EMULATOR_REPORT=abort

# run STATUS [VARIABLE=VALUE...] PROGRAM [OPTION...]: both streams go to $output.
run() {
  local status=0
  command="${*:2}"
  output=$(env "${@:2}" 2>&1) || status=$?
  ((status == $1)) || fail "exit status $1, not $status"
}

fail() {
  printf '%s\nexpected: %s\ngot:\n%s\n' "$command" "$1" "$output"
  exit 1
}

says() {
  local pattern
  for pattern; do grep -qE -- "$pattern" <<<"$output" || fail "$pattern"; done
}

prints_in_every_mode() {
  local mode
  for mode in 0 1 2 3; do
    run 0 TIDELINE_LEGACY_SYNC=$((mode % 2)) TIDELINE_NO_POOLS=$((mode / 2)) \
      TIDELINE_EMULATOR_SEED=$((mode + 1)) "$program"
    [[ $output == "$1" ]] || fail "$1"
  done
  run 1 TIDELINE_EMULATOR_PROFILE=no-gpu "$program"
  says 'no GPU'
}

# The pipeline's arithmetic. Its weights repeat every five columns.
pipeline_sums() {
  awk 'BEGIN {
    for (n = 1; n <= 8; n++) {
      total = 0
      for (row = 0; row < 32; row++) {
        for (column = 0; column < 128; column++) {
          if (column < 5) {
            y[column] = 0
            for (k = 0; k < 128; k++) y[column] += (row + k * n) % 11 * ((k + 2 * column) % 5 - 2)
          }
          if (y[column % 5] > 0) total += y[column % 5]
        }
      }
      printf "batch %d: sum %d\n", n, total
    }
  }'
}

serve_steps() {
  printf 'step %d: %d of %d tokens are right\n' 1 5 5 2 48 48 3 1 1 4 0 0 5 17 17 6 33 33
  echo '6 steps ran as a CUDA graph'
}

check_info() {
  run 0 TIDELINE_EMULATOR_PROFILE=two-devices "$program"
  says '^device 0: ' 'sm_90$' 'multiprocessors +132$' 'memory +8192 MiB' 'asynchronous: the default' \
    'a private driver pool' 'kernels +gemv, hopper, tiled, portable: ' 'host-shared +managed memory' \
    '^device 1: ' 'sm_75$' 'has no memory pools' 'kernels +portable: the others need sm_80'
  run 0 TIDELINE_DRIVER=cuda TIDELINE_LEGACY_SYNC=1 TIDELINE_NO_POOLS=1 TIDELINE_KERNELS=tiled \
    TIDELINE_BATCH_INVARIANT=1 "$program" --driver emulator
  says TIDELINE_LEGACY_SYNC=1 TIDELINE_NO_POOLS=1 'tiled, gemv, hopper, portable: tiled is forced' 'invariance +on'
  run 0 TIDELINE_EMULATOR_PROFILE=wsl TIDELINE_DRIVER=cuda "$program" --driver=emulator
  says 'for CUDA 12\.6' 'pinned memory stands in'
  run 1 TIDELINE_EMULATOR_PROFILE=two-devices TIDELINE_KERNELS=hopper "$program"
  says '^device 0: ' '^tideline-info: device 1: the hopper kernels cannot run'
  run 1 CUDA_VISIBLE_DEVICES= "$program" --driver cuda
  says '^tideline-info: .*no (NVIDIA driver|GPU)'
  run 0 "$program" --help
  says '^usage: tideline-info'
  run 2 "$program" --driver
  says 'takes cuda or emulator'
  run 2 "$program" --fast
  says "unknown option '--fast'"
}

case $1 in
  first) prints_in_every_mode $'4 5\n10 11' ;;
  pipeline) prints_in_every_mode "$(pipeline_sums)" ;;
  serve) prints_in_every_mode "$(serve_steps)" ;;
  info) check_info ;;
  *) exit 2 ;;
esac
