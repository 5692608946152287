#!/usr/bin/env bash
# Checks Weft on this machine's first GPU. scripts/gpu-check packs it with all that it needs.
#
#   ./check [--small] [PART...]
#
# The parts are tests, sanitizer, kernels, pytorch (which follows kernels), library and serving; all
# run by default. Serving writes a 5.7 GB model under $TMPDIR. --small is for the simulator.
set -uo pipefail
cd "$(dirname "$0")" || exit

small=()
if [[ ${1:-} == --small ]]; then
  small=(--small)
  shift
fi
parts=("$@")
((${#parts[@]} > 0)) || parts=(tests sanitizer kernels pytorch library serving)
for part in "${parts[@]}"; do
  if [[ ! $part =~ ^(tests|sanitizer|kernels|pytorch|library|serving)$ ]]; then
    echo "usage: $0 [--small] [tests] [sanitizer] [kernels] [pytorch] [library] [serving]" >&2
    exit 2
  fi
done

scratch=$(mktemp -d) || exit
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$scratch"' EXIT

# Only the packed programs see the packed libraries.
packed=(env "LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")

# run_tests [LAUNCHER...]
run_tests() {
  local program status=0 share=()
  # The simulator has run them all before, so a few show that they work from here.
  ((${#small[@]} == 0)) || share=(GTEST_TOTAL_SHARDS=16 GTEST_SHARD_INDEX=0)
  for program in bin/tests/*; do
    echo "$program"
    "${packed[@]}" WEFT_TEST_REQUIRE_CUDA=1 "${share[@]}" "$@" "$program" --gtest_brief=1 \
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

check_kernels() { "${packed[@]}" bin/gpu_kernels_bench "${small[@]}" "$scratch/cases.jsonl"; }

has_pytorch() { python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; }

check_pytorch() {
  if [[ ! -s $scratch/cases.jsonl ]]; then
    echo "skipped: it compares with the kernels part, which has not run"
  elif ! has_pytorch; then
    echo "skipped: python3 has no PyTorch that sees a GPU"
  else
    python3 compare_with_pytorch.py "$scratch/cases.jsonl"
  fi
}

# The attention library at larger sizes; then its Python package, against PyTorch.
check_library() {
  local status=0
  if ((${#small[@]} > 0)); then
    echo "skipped: the tests part runs the library at small sizes"
    return
  fi
  "${packed[@]}" WEFT_TEST_LARGE=1 bin/tests/library_cuda_test_gpu --gtest_brief=1 || status=1
  if ! has_pytorch; then
    echo "skipped its Python package: python3 has no PyTorch that sees a GPU"
    return $status
  fi
  ln -sf ../bin/libweft_attn.so weft_attn
  if python3 -c 'import pytest' 2>/dev/null; then
    python3 -m pytest -q --tb=short -k cuda python || status=1
  else
    echo "skipped the Python tests: python3 has no pytest"
  fi
  python3 attention_bench.py --device cuda --dtypes bfloat16 --head-sizes 64 128 256 --batch 4 \
    --heads 16 --tokens 1024 4096 || status=1
  return $status
}

# Prints the server's gRPC address once it is ready.
await_server() {
  local second
  for ((second = 0; second < 240; ++second)); do
    grep -m1 ' ready ' "$scratch/server.log" | grep -o 'grpc=[^ ]*' | cut -d= -f2 && return
    kill -0 "$server" 2>/dev/null || break
    sleep 0.5
  done
  return 1
}

check_serving() {
  local model=$scratch/random-llama address load clients requests input output status=0 seed=0
  # Clients, requests, and tokens in and out. The last load is prefill alone.
  local loads=("1 4 128 256" "32 96 128 256" "256 768 128 256" "8 32 2048 1")
  ((${#small[@]} == 0)) || loads=("1 1 8 4" "32 32 2 2")
  mkdir "$model" && cp tests/fixtures/models/llama-gptq/tokenizer*.json "$model" &&
    "${packed[@]}" bin/write_random_model "${small[@]}" "$model" || return

  : >"$scratch/server.log"
  "${packed[@]}" bin/weft serve "$model" --device cuda --grpc-port 0 --http-port 0 \
    --max-draft-tokens 0 ${small:+--kv-cache-tokens 2048} 2>"$scratch/server.log" &
  server=$!
  if address=$(await_server); then
    cat "$scratch/server.log"
    for load in "${loads[@]}"; do
      read -r clients requests input output <<<"$load"
      printf '\n%s at a time, %s tokens in and %s out\n' "$clients" "$input" "$output"
      "${packed[@]}" bin/weft bench --address "$address" --concurrency "$clients" \
        --requests "$requests" --input-tokens "$input" --output-tokens "$output" \
        --seed $((++seed)) | grep -vE '^(model|weights|device) ' || status=1
    done
  else
    status=1
  fi
  kill "$server" 2>/dev/null
  wait "$server" || status=1
  server=
  ((status == 0)) || tail -n 20 "$scratch/server.log"
  return $status
}

if command -v nvidia-smi >/dev/null; then
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
fi
((${#small[@]} == 0)) || echo "At small sizes no timing below means anything."
failed=()
for part in "${parts[@]}"; do
  printf '\n==> %s (at %d s)\n' "$part" "$SECONDS"
  case $part in
    tests) check_tests ;;
    sanitizer) check_sanitizer ;;
    kernels) check_kernels ;;
    pytorch) check_pytorch ;;
    library) check_library ;;
    serving) check_serving ;;
  esac || failed+=("$part")
done
if ((${#failed[@]} > 0)); then
  printf '\n==> FAILED after %d s: %s\n' "$SECONDS" "${failed[*]}"
  exit 1
fi
printf '\n==> Passed in %d s\n' "$SECONDS"
