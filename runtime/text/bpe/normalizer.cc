#include "runtime/text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "runtime/base/status.h"
#include "runtime/base/utf8.h"

namespace weft::bpe {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

int CombiningClass(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_decompose would do, but takes quadratic time to order a long run of combining marks.
Codes Decompose(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  Codes codes;
  while (!text.empty()) {
    const Utf8Char first = FirstChar(text);
    text.remove_prefix(first.size);
    std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the most.
    const auto count =
        utf8proc_decompose_char(first.code, parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), CombiningClass);
    const auto end = std::find_if_not(run, codes.end(), CombiningClass);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, CombiningClass);
    run = end;
  }
  return codes;
}

std::string Normalize(std::string_view text, Normalizer::UnicodeForm form) {
  // This vowel composes with nothing, but utf8proc 2.8 swallows it after a Hangul syllable.
  constexpr utf8proc_int32_t kJungseongOYae = 0x11A7;
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  Codes codes = Decompose(text, form.compatibility);
  std::string result;
  for (auto part = codes.begin(); part != codes.end();) {
    const auto end = std::find(part + 1, codes.end(), kJungseongOYae);
    const auto size =
        form.composed ? utf8proc_normalize_utf32(&*part, end - part, kCompose) : end - part;
    std::for_each_n(part, size, [&](utf8proc_int32_t code) { AppendUtf8(code, result); });
    part = end;
  }
  return result;
}

bool IsAscii(std::string_view text) {
  return std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; });
}

}  // namespace

absl::Status Normalizer::Apply(std::string& text) const {
  // No Unicode form makes a text more than 11 times as long.
  const size_t limit = 12 * text.size() + 1024;
  for (const auto& step : steps) {
    if (const auto* form = std::get_if<UnicodeForm>(&step)) {
      if (!IsAscii(text)) text = Normalize(text, *form);
    } else if (const auto* prepend = std::get_if<Prepend>(&step)) {
      if (!text.empty()) text.insert(0, prepend->text);
    } else if (const auto* replace = std::get_if<Replace>(&step)) {
      std::string result;
      size_t copied = 0;
      WEFT_RETURN_IF_ERROR(replace->pattern.ForEachMatch(text, [&](size_t begin, size_t end) {
        if (result.size() > limit) return;
        result.append(text, copied, begin - copied).append(replace->replacement);
        copied = end;
      }));
      text = std::move(result.append(text, copied));
    }
    if (text.size() > limit) {
      return absl::InvalidArgumentError("the tokenizer's normalizer makes the text too long");
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::bpe
