#!/usr/bin/env bash
# Checks Weft on this machine's first GPU and on its CPU. scripts/gpu-check packs it with the
# programs that it needs. Start it in the root of a checkout, whose tests/fixtures it reads.
#
#   weft-gpu-check/check [--small] [PART...]
#
# The parts are tests, serving, kernels, experts, pytorch (which follows kernels), library, cpu
# (which needs no GPU) and sanitizer. With none named, a first pass runs them in that order, and
# ends within 8 minutes. A part that is named has an hour. Serving writes a 5.7 GB model under
# $TMPDIR, and experts one of 17 GB. --small is for the simulator.
set -uo pipefail
fixtures=$PWD/tests/fixtures
if [[ ! -d $fixtures ]]; then
  echo "There is no tests/fixtures here. Start $0 in the root of a checkout of Weft." >&2
  exit 2
fi
cd "$(dirname "$0")" && mkdir -p tests && ln -sfnT "$(realpath "$fixtures")" tests/fixtures || exit

# The second by which each part of a first pass ends. Time that one leaves goes to the next.
LAST_SECOND=465
declare -A DEADLINES=([tests]=100 [serving]=240 [kernels]=315 [experts]=385 [pytorch]=395
  [library]=405 [cpu]=455 [sanitizer]=$LAST_SECOND)
PARTS=(tests serving kernels experts pytorch library cpu sanitizer)
SWITCHES=(--cuda-dependent-launch --cuda-sm90a --cuda-tuning --cuda-graphs)

small=() share=()
if [[ ${1:-} == --small ]]; then
  small=(--small)
  # The tests have all run before the simulated check, so a few show that they work from here.
  share=(GTEST_TOTAL_SHARDS=32 GTEST_SHARD_INDEX=0)
  shift
fi
parts=("$@")
((${#parts[@]} > 0)) || parts=("${PARTS[@]}")
first_pass=$(($# == 0 && ${#small[@]} == 0))
for part in "${parts[@]}"; do
  if [[ -z ${DEADLINES[$part]:-} ]]; then
    echo "usage: $0 [--small]$(printf ' [%s]' "${PARTS[@]}")" >&2
    exit 2
  fi
done

scratch=$(mktemp -d) || exit
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$scratch"' EXIT

# Only the packed programs see the packed libraries.
packed=(env "LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")

# Runs a command until the part's deadline. The first two parts fail if they meet it, since that is
# how a hang shows. The others are merely cut short.
in_time() {
  local left=$((deadline - SECONDS)) status=124
  if ((left > 0)); then
    timeout --foreground --kill-after 5 "$left" "$@"
    status=$?
  fi
  ((status == 124 || (status == 137 && SECONDS >= deadline))) || return $status
  touch "$scratch/$part.late"
  [[ $part != tests && $part != serving ]]
}

# run_tests [LAUNCHER...]
run_tests() {
  local program status=0
  for program in bin/tests/*; do
    echo "$program"
    in_time "${packed[@]}" WEFT_TEST_REQUIRE_CUDA=1 "${share[@]}" "$@" "$program" --gtest_brief=1 \
      --gtest_filter='-*/cpu_*' || status=1
  done
  return $status
}

check_tests() { run_tests; }

check_sanitizer() {
  local sanitizer
  if ((${#small[@]} > 0)); then
    echo "skipped: the simulator makes these checks itself"
  elif sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer); then
    # Some tests run out of memory on purpose, and the back end checks every call itself.
    run_tests "$sanitizer" --tool memcheck --report-api-errors no --error-exitcode 1
  else
    echo "skipped: there is no compute-sanitizer"
  fi
}

check_kernels() {
  in_time "${packed[@]}" bin/gpu_kernels_bench "${small[@]}" "$scratch/cases.jsonl" |
    tee "$scratch/kernels"
}

# Tests the kernels on every instruction set that this CPU has, and times steps on 1 to 16 threads.
check_cpu() {
  local cases='^Decoder/(135M_Q4_0|1B_Q4_K)/'
  ((${#small[@]} == 0)) || cases='^Decoder/135M_Q4_0/.*tokens:1/depth:64'
  grep -m 1 '^model name' /proc/cpuinfo
  in_time "${packed[@]}" "${share[@]}" bin/tests/kernels_test* --gtest_brief=1 \
    --gtest_filter='*/cpu_*-*/cpu_portable' &&
    in_time "${packed[@]}" bin/cpu_kernels_bench --benchmark_filter="$cases" 2>&1
}

has_pytorch() { in_time python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; }

check_pytorch() {
  if [[ ! -s $scratch/cases.jsonl ]]; then
    echo "skipped: it compares with the kernels part, which has not run"
  elif ! has_pytorch; then
    echo "skipped: python3 has no PyTorch that sees a GPU"
  else
    in_time python3 -u compare_with_pytorch.py "$scratch/cases.jsonl"
  fi
}

# The attention library at larger sizes; then its Python package, against PyTorch.
check_library() {
  local status=0
  if ((${#small[@]} > 0)); then
    echo "skipped: the tests part runs the library at small sizes"
    return
  fi
  in_time "${packed[@]}" WEFT_TEST_LARGE=1 bin/tests/library_cuda_test_gpu --gtest_brief=1 ||
    status=1
  if ! has_pytorch; then
    echo "skipped its Python package: python3 has no PyTorch that sees a GPU"
    return $status
  fi
  ln -sf ../bin/libweft_attn.so weft_attn
  if python3 -c 'import pytest' 2>/dev/null; then
    in_time python3 -m pytest -q --tb=short -k cuda python || status=1
  else
    echo "skipped the Python tests: python3 has no pytest"
  fi
  in_time python3 -u attention_bench.py --device cuda --dtypes bfloat16 --head-sizes 64 128 256 \
    --batch 4 --heads 16 --tokens 1024 4096 || status=1
  return $status
}

# start_server [FLAG...] sets `address` once the server is ready.
start_server() {
  local sizes=() limit=$((first_pass ? SECONDS + 60 : deadline))
  ((${#small[@]} == 0)) || sizes=(--kv-cache-tokens 2048 --proof-tokens 4)
  : >"$scratch/server.log"
  ((SECONDS < deadline)) || return
  "${packed[@]}" bin/weft serve "$scratch/model" --device cuda --grpc-port 0 --http-port 0 \
    "${sizes[@]}" "$@" 2>"$scratch/server.log" &
  server=$!
  while ((SECONDS < limit && SECONDS < deadline)) && kill -0 "$server" 2>/dev/null; do
    address=$(sed -n 's/.* ready .*grpc=\([^ ]*\).*/\1/p' "$scratch/server.log")
    [[ -z $address ]] || return 0
    sleep 0.2
  done
  return 1
}

# Fails unless the server exits cleanly. One that hangs is killed.
stop_server() {
  local pid=$server tries
  [[ -n $pid ]] || return
  server=
  kill "$pid" 2>/dev/null
  for ((tries = 0; tries < 50; ++tries)); do
    kill -0 "$pid" 2>/dev/null || break
    sleep 0.2
  done
  ((tries < 50)) || kill -KILL "$pid"
  wait "$pid"
}

# load NAME CLIENTS REQUESTS TOKENS_IN TOKENS_OUT. A load may take a minute of a first pass.
load() {
  local name=$1 clients=$2 requests=$3 input=$4 output=$5 deadline=$deadline
  ((first_pass == 0 || deadline < SECONDS + 60)) || deadline=$((SECONDS + 60))
  ((${#small[@]} == 0)) || requests=$((clients < 9 ? clients : 9)) input=3 output=2
  printf '\n%s: %s at a time, %s tokens in and %s out\n' "$name" "$clients" "$input" "$output"
  in_time "${packed[@]}" bin/weft bench --address "$address" --concurrency "$clients" \
    --requests "$requests" --input-tokens "$input" --output-tokens "$output" |
    tee "$scratch/$name" | grep -vE '^(model|weights|device) '
}

# The server goes on after a kernel has given other bits, but that is a failure here.
saw_no_mismatch() {
  ! grep -E 'failed to prove|other bits|dropped the kernel' "$scratch/server.log"
}

# serve FUNCTION [FLAG...] starts a server, which proves its bits, and calls the function.
serve() {
  local status=0
  start_server "${@:2}" && "$1" || status=1
  stop_server || status=1
  saw_no_mismatch || status=1
  ((status == 0)) || tail -n 5 "$scratch/server.log"
  return $status
}

all_loads() {
  cat "$scratch/server.log"
  load one-stream 1 4 128 512 && load crowd 256 512 128 512 && load prefill 8 32 2048 1 &&
    load few 32 64 128 256
}
brief_load() { load brief 256 256 16-512 16; }
undrafted_load() { load undrafted 1 2 128 512; }

# Says which switches make a failure go away. That matters more than the parts to come, so it may
# take their time.
bisect() {
  local switch trial flags all=() trials=("")
  ((first_pass == 0)) || deadline=$LAST_SECOND
  for switch in "${SWITCHES[@]}"; do
    trials+=("$switch off")
    all+=("$switch off")
  done
  for trial in "${trials[@]}" "${all[*]}"; do
    read -ra flags <<<"$trial"
    printf '\n==> bisecting with %s\n' "${trial:-the default flags}"
    if serve brief_load "${flags[@]}"; then
      verdicts+=("passes with ${trial:-the default flags}")
    elif ((SECONDS < deadline)); then
      verdicts+=("FAILS with ${trial:-the default flags}")
    fi
  done
}

# write_model NAME replaces the model that a server starts with.
write_model() {
  local model=$scratch/model
  mkdir -p "$model" && cp tests/fixtures/models/llama-gptq/tokenizer*.json "$model" &&
    in_time "${packed[@]}" bin/write_random_model "${small[@]}" "$1" "$model"
}

check_serving() {
  write_model llama-3-8b || return
  if ! serve all_loads; then
    bisect
    return 1
  fi
  # Random weights may repeat themselves, which flatters drafts.
  serve undrafted_load --max-draft-tokens 0
}

expert_loads() {
  cat "$scratch/server.log"
  load "$shape-one-stream" 1 2 128 256 && load "$shape-crowd" 128 128 128 256
}

check_experts() {
  # Only the deadline limits how long these take to start.
  local shape status=0 first_pass=0
  for shape in gpt-oss-20b qwen3-30b-a3b; do
    write_model $shape && serve expert_loads --max-draft-tokens 0 && continue
    # A server that was still loading when the time ran out has not failed.
    if ((SECONDS < deadline)); then status=1; else touch "$scratch/$part.late"; fi
  done
  return $status
}

# target WORK TARGET UNIT FILE PATTERN FIELD prints the least figure on the lines that match. FIELD
# counts from the end of a line.
target() {
  local figure
  [[ -s $scratch/$4 ]] || return 0
  figure=$(awk -v back="$6" "/$5/ {print \$(NF - back) + 0}" "$scratch/$4" | sort -g | head -n 1)
  printf '%-36s %9s %9s  %s\n' "$1" "${figure:--}" "$2" "$3"
}

print_targets() {
  printf '\n==> %-32s %9s %9s\n' "Llama-3-8B in 4 bits" here "H100 aim"
  target "Matmul, 2,048 rows" 620 TFLOP/s kernels '^llama int4 layer, 2048 rows' 0
  target "A layer's matmuls, 1 to 16 rows" 85 "% of copy bandwidth" kernels \
    '^llama int4 layer, (1|8|16) rows' 1
  target "Causal attention, head 128, 16k" 550 TFLOP/s kernels '^llama prefill.* x 16384' 0
  target "One stream" 450 tokens/s one-stream '^output throughput' 3
  target "One stream, without drafts" - tokens/s undrafted '^output throughput' 3
  target "256 clients, 128 in and 512 out" 13000 "output tokens/s" crowd '^output throughput' 3
}

if command -v nvidia-smi >/dev/null; then
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
fi
((${#small[@]} == 0)) || echo "At small sizes no timing below means anything."
failed=()
verdicts=()
for part in "${parts[@]}"; do
  printf '\n==> %s (at %d s)\n' "$part" "$SECONDS"
  deadline=$((first_pass ? DEADLINES[$part] : SECONDS + 3600))
  case $part in
    tests) check_tests ;;
    serving) check_serving ;;
    kernels) check_kernels ;;
    experts) check_experts ;;
    pytorch) check_pytorch ;;
    library) check_library ;;
    cpu) check_cpu ;;
    sanitizer) check_sanitizer ;;
  esac || failed+=("$part")
  [[ ! -e $scratch/$part.late ]] || echo "Its time ran out. To run all of it: $0 $part"
done
print_targets
if ((${#verdicts[@]} > 0)); then
  printf '\n==> Serving failed. Under a brief load, it\n'
  printf '%s\n' "${verdicts[@]}"
fi
if ((${#failed[@]} > 0)); then
  printf '\n==> FAILED after %d s: %s\n' "$SECONDS" "${failed[*]}"
  exit 1
fi
printf '\n==> Passed in %d s\n' "$SECONDS"
