#!/bin/bash
# seed_text.sh FOLDER: makes first inputs for the template and tokenizer fuzzers from the fixtures.
set -euo pipefail

fixtures=$(dirname "$0")/../fixtures/text
templates=${1:?name the folder to fill}/template_corpus
tokenizers=$1/tokenizer_corpus
mkdir -p "$templates" "$tokenizers"

cp "$fixtures"/templates/* "$templates"
split --lines=1 "$fixtures/snippets.txt" "$templates/snippet-"
for file in "$fixtures"/forms/*/tokenizer.{json,model}; do
  folder=$(dirname "$file")
  cat "$file" <(echo) "$folder/tokenizer_config.json" >"$tokenizers/$(basename "$folder")"
done
