#!/bin/bash
# seed_text.sh FOLDER: makes first inputs for the fuzzers of text from the fixtures.
set -euo pipefail

fixtures=$(dirname "$0")/../fixtures/text
templates=${1:?name the folder to fill}/template_corpus
tokenizers=$1/tokenizer_corpus
replies=$1/reply_corpus
mkdir -p "$templates" "$tokenizers" "$replies"

cp "$fixtures"/templates/* "$templates"
split --lines=1 "$fixtures/snippets.txt" "$templates/snippet-"
for file in "$fixtures"/forms/*/tokenizer.{json,model}; do
  folder=$(dirname "$file")
  cat "$file" <(echo) "$folder/tokenizer_config.json" >"$tokenizers/$(basename "$folder")"
done
cp "$fixtures/forms/tekken-old/tekken.json" "$tokenizers"
# Each recorded reply under each format. The fuzzer keeps those that reach new code.
python3 - "$fixtures/expected_tools.json" "$replies" <<'EOF'
import json, pathlib, sys

for index, case in enumerate(json.load(open(sys.argv[1]))["templates"].values()):
    for format in range(16):
        seed = bytes([format, index, 0]) + case.get("reply", "").encode()
        pathlib.Path(sys.argv[2], f"{index}-{format}").write_bytes(seed)
EOF
