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

// Whether the first character of `text` can compose or trade places with the one before it.
bool ClingsToPrevious(std::string_view text) {
  const utf8proc_int32_t code = Decompose(text.substr(0, FirstChar(text).size), true)[0];
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_hangul_vowel_or_final = code >= 0x1160 && code <= 0x11FF;
  return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
         is_hangul_vowel_or_final;
}

// Goes run by run, and cuts only where that gives the same text as normalizing the whole.
MarkedText NormalizeMarked(const MarkedText& text, Normalizer::UnicodeForm form) {
  MarkedText result;
  for (std::string_view rest = text.bytes(); !rest.empty();) {
    const std::string_view run = text.FirstRun(rest);
    size_t end = run.size();
    while (end < rest.size() && ClingsToPrevious(rest.substr(end))) {
      end += FirstChar(rest.substr(end)).size;
    }
    result.Append(Normalize(rest.substr(0, end), form), text.TrustOf(run));
    rest.remove_prefix(end);
  }
  return result;
}

// Stops replacing once the result is over `limit` bytes.
absl::Status ReplaceAll(const Normalizer::Replace& replace, size_t limit, MarkedText& text) {
  const std::string_view bytes = text.bytes();
  MarkedText result;
  size_t copied = 0;
  WEFT_RETURN_IF_ERROR(replace.pattern.ForEachMatch(bytes, [&](size_t begin, size_t end) {
    if (result.bytes().size() > limit) return;
    result.Append(text, bytes.substr(copied, begin - copied));
    result.Append(replace.replacement, text.TrustOf(bytes.substr(begin, end - begin)));
    copied = end;
  }));
  result.Append(text, bytes.substr(copied));
  text = std::move(result);
  return absl::OkStatus();
}

}  // namespace

absl::Status Normalizer::Apply(MarkedText& text) const {
  // No Unicode form makes a text more than 11 times as long.
  const size_t limit = 12 * text.bytes().size() + 1024;
  for (const auto& step : steps) {
    if (const auto* form = std::get_if<UnicodeForm>(&step)) {
      if (!IsAscii(text.bytes())) text = NormalizeMarked(text, *form);
    } else if (const auto* prepend = std::get_if<Prepend>(&step)) {
      MarkedText result(text.bytes().empty() ? "" : prepend->text, Trust::kTrusted);
      result.Append(text);
      text = std::move(result);
    } else if (const auto* replace = std::get_if<Replace>(&step)) {
      WEFT_RETURN_IF_ERROR(ReplaceAll(*replace, limit, text));
    }
    if (text.bytes().size() > limit) {
      return absl::InvalidArgumentError("the tokenizer's normalizer makes the text too long");
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::bpe
