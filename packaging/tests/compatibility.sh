# shellcheck shell=bash disable=SC2154
# The cases of ./run that hold the package to the compatibility promise. released/ keeps the headers
# of version 0.1.0, and lists its files, Bazel targets and environment variables.

readonly released=$root/packaging/tests/released

# The headers of both libraries, laid out as in released/include.
copy_headers() {
  cp -r "$prefix/include" "$1"
  cp "$root/integrations/pytorch/allocator.h" "$1"
}

compare_headers() {
  python3 -B "$root/packaging/tests/abi.py" "$("$root/tools/deps" clang)" "$released/include" "$1"
}

test_released_types_and_values_are_unchanged() {
  copy_headers include
  compare_headers include
}

# breaks HEADER EDIT TEXT: a sed edit of a released header is reported with that text.
breaks() {
  rm -rf broken
  cp -r "$released/include" broken
  sed -i "$2" "broken/tideline/$1"
  if compare_headers broken >report; then return 1; fi
  grep -F "$3" report
}

test_each_kind_of_header_change_is_noticed() {
  breaks status.h 's/TL_TIMEOUT = 5/TL_TIMEOUT = 50/' "TL_TIMEOUT was 5, and is 50"
  breaks types.h 's/LABEL_SIZE 48/LABEL_SIZE 32/' "TL_LABEL_SIZE was 48"
  breaks device.h 's/uint32_t \*out_count/uint64_t *out_count/' "tl_device_count was"
  breaks matmul.h 's/float alpha, beta/float beta, alpha/' "tl_matmul.alpha was"
  breaks types.h 's/uint64_t value;/uint64_t value, more;/' "tl_point had 16 bytes"
  breaks emulator.h 's/_prefetch prefetch;/& int padded;/' "tl_emulator_options.padded is new"
}

test_released_functions_are_exported_at_their_version() {
  nm -D --defined-only "$prefix"/lib/libtideline{,_torch}.so | awk '{ print $3 }' | sort -u >exported
  declared_functions "$released/include" | sed 's/$/@@TIDELINE_0/' >wanted
  # A new function must not claim to have been in the old library.
  grep '@@TIDELINE_0$' exported | diff <(sort wanted) -
  grep -oE '\btl_torch_\w+' "$released/include/allocator.h" | sort -u >wanted
  comm -23 wanted exported | diff /dev/null -
}

test_an_old_program_runs_as_a_binary_and_from_source() {
  local headers mode
  for headers in "$released/include" "$prefix/include"; do
    gcc -std=gnu11 "${STRICT[@]}" -I "$headers" "$root/packaging/tests/old_program.c" \
      "$prefix/lib/libtideline.so" -Wl,-rpath,"$prefix/lib" -o old
    for mode in 0 1 2 3; do
      timeout 600 env -i TIDELINE_LEGACY_SYNC=$((mode % 2)) TIDELINE_NO_POOLS=$((mode / 2)) ./old
    done
  done
}

test_released_files_and_variables_remain() {
  local name
  while read -r name; do [[ -e $prefix/$name ]]; done <"$released/files.txt"
  while read -r name; do
    grep -qaP "$name\x00" "$prefix/lib/libtideline.so"
  done <"$released/variables.txt"
}

# //tools depends on nothing, so only a public target is visible to it.
test_released_bazel_targets_remain() {
  local all public
  all=$(awk '{ printf "%s ", $1 }' "$released/targets.txt")
  public=$(awk '$2 == "public" { print $1 }' "$released/targets.txt" | sort)
  (cd "$root" && tools/bazel query --noshow_progress "visible(//tools:deps, set($all))") | sort >visible
  comm -23 - visible <<<"$public" | diff /dev/null -
}
