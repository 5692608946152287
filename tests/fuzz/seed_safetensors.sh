#!/bin/bash
# seed_safetensors.sh FOLDER: makes a first input of each format for the safetensors fuzzer.
set -euo pipefail

corpus=${1:?name the folder to fill}/safetensors_corpus
mkdir -p "$corpus"

# seed NAME [PART TYPE ROWS,COLUMNS]...: a layer whose tensors are all zeros.
seed() {
  local file=$corpus/$1 header='' start=0 end
  shift
  while (($#)); do
    end=$((start + ${3/,/*} * ${2//[A-Z]/} / 8))
    header+=",\"a.$1\":{\"dtype\":\"$2\",\"shape\":[$3],\"data_offsets\":[$start,$end]}"
    start=$end
    shift 3
  done
  echo "{${header#,}}" >"$file"
  head --bytes="$start" /dev/zero >>"$file"
}

seed float weight BF16 8,8 bias F32 8
seed gptq-4 qweight I32 1,8 qzeros I32 1,1 scales F16 1,8 g_idx I32 8
seed gptq-8 qweight I32 2,8 qzeros I32 2,2 scales F16 2,8 g_idx I32 8
seed awq qweight I32 8,1 qzeros I32 2,1 scales F16 2,8
seed compressed weight_packed I32 8,1 weight_scale BF16 8,2 weight_zero_point I32 1,2
