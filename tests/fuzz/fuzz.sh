#!/bin/bash
# fuzz.sh [SECONDS] [TARGET...], from the project's root; ./run fuzz builds what it needs.
# Each target keeps its corpus, log and findings in build-sanitize/fuzz/TARGET, and the next run goes on from there.
set -uo pipefail

seconds=900
if [[ ${1:-} =~ ^[0-9]+$ ]]; then seconds=$1 && shift; fi
(($#)) || set -- formula onnx keras csv arrays hdf5
# Every input becomes a file.
[ ! -w /dev/shm ] || export TMPDIR=/dev/shm
export UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=32:detect_leaks=0

status=0
for target; do
  folder=build-sanitize/fuzz/$target
  [ -d "$folder" ] || { echo "There is no target $target, only" $(ls build-sanitize/fuzz) >&2 && exit 2; }
  case $target in
    formula | csv) length=1000 ;;
    arrays) length=4000 ;;
    *) length=30000 ;;
  esac
  mkdir -p "$folder/findings"
  build-sanitize/lossland-fuzz --target="$target" --seconds="$seconds" --findings="$folder/findings" \
    -artifact_prefix="$folder/findings/" -dict="$folder/dictionary" -max_len=$length -timeout=0 \
    -report_slow_units=100000 -rss_limit_mb=4096 -malloc_limit_mb=2048 -entropic_scale_per_exec_time=1 \
    -print_final_stats=1 -print_funcs=0 "$folder/corpus" 2>"$folder/log"
  runs=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
  findings=$(find "$folder/findings" -type f | wc -l)
  echo "$target: ${runs:-no} inputs, $findings findings in $folder/findings"
  ((findings == 0)) && [ -n "$runs" ] || status=1
done
exit $status
