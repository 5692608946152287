#include "runtime/constraint/schema_scalars.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/constraint/formats.h"

namespace weft::constraint {
namespace {

// XGrammar's own bounds.
constexpr long double kLargestInteger = 0x1p63L - 1;
constexpr long double kLargestBoundedNumber = 1e15;
constexpr int64_t kLargestStep = 1024;
constexpr int64_t kWidestSteppedRange = 9999;

constexpr int64_t kLongestLeastLength = 1 << 20;

// What all of multipleOf's values come to. 0 if there are none that can be enforced.
int64_t StepOf(const SchemaDocument& document, const Case& one) {
  int64_t step = 0;
  for (const JsonNode* value : one.Values("multipleOf")) {
    const long double own = NumberOf(value).value_or(0);
    // Every integer is a multiple of 0.5 or 0.01.
    const bool divides_one = own > 0 && std::abs(std::remainder(1 / own, 1)) < 1e-9 && own < 1;
    if (divides_one && (one.types & kFraction) == 0) continue;
    const bool is_usable = TypeOf(*value) == kInteger && own >= 1 && own <= kLargestStep;
    const int64_t both =
        is_usable ? std::lcm(std::max<int64_t>(step, 1), static_cast<int64_t>(own)) : 0;
    if (both == 0 || both > kLargestStep) {
      document.Cannot(*value, "is not a whole number up to 1,024");
    } else {
      step = both;
    }
  }
  return step;
}

std::optional<std::string> WriteInteger(const SchemaDocument& document, const Case& one,
                                        int64_t step) {
  const std::optional<Bound> low = SchemaLogic::Limit(one, /*upper=*/false);
  const std::optional<Bound> high = SchemaLogic::Limit(one, /*upper=*/true);
  long double first = -kLargestInteger;
  long double last = kLargestInteger;
  if (low)
    first = std::max(first, low->exclusive ? std::floor(low->value) + 1 : std::ceil(low->value));
  if (high)
    last = std::min(last, high->exclusive ? std::ceil(high->value) - 1 : std::floor(high->value));
  if (first > last || (step > 1 && std::ceil(first / step) * step > last)) return std::nullopt;

  std::string text = R"({"type":"integer")";
  if (low) absl::StrAppend(&text, R"(,"minimum":)", static_cast<int64_t>(first));
  if (high) absl::StrAppend(&text, R"(,"maximum":)", static_cast<int64_t>(last));
  if (step > 1 && (low || high) && last - first > kWidestSteppedRange) {
    document.Cannot(*one.Values("multipleOf")[0], "needs no bounds, or two within 10,000");
  } else if (step > 1) {
    absl::StrAppend(&text, R"(,"multipleOf":)", step);
  }
  return text + "}";
}

}  // namespace

std::string QuotedPattern(const Regex& regex, Regex::Spelling spelling) {
  // A byte beyond printable ASCII makes XGrammar take the pattern for the JSON text itself. Without
  // one it tries another engine, which unrolls every count, and on failure leaves out the escapes.
  return JsonQuoted(absl::StrCat("(", regex.Write(spelling), ")\x7F{0,0}"));
}

std::optional<std::string> WriteString(SchemaDocument& document, const Case& one,
                                       Regex::Spelling spelling) {
  std::optional<Regex> regex;
  const JsonNode* source = nullptr;
  for (const char* keyword : {"pattern", "format"}) {
    for (const JsonNode* value : one.Values(keyword)) {
      const std::string* text = TextOf(value);
      if (text == nullptr || (source != nullptr && SameValue(*source, *value))) continue;
      const Regex* own =
          keyword[0] == 'f' ? FormatRegex(*text) : document.ReadPattern(*text, *value);
      if (own != nullptr && regex)
        document.Cannot(*value, "is the string's second pattern or format");
      if (own == nullptr || regex) continue;
      regex = *own;
      source = value;
    }
  }
  const int64_t least = one.Least("minLength");
  const int64_t most = one.Most("maxLength");
  if (least > kLongestLeastLength) throw SchemaError("asks for more than 1,048,576 characters");
  // Counting a tagged string would cost it every <, which a program's text cannot do without.
  const bool counts = (least > 0 || most < Regex::kUnbounded) &&
                      (document.strict() || spelling != Regex::Spelling::kBetweenTags);
  if (!regex && !counts) return R"({"type":"string"})";

  // XGrammar's own counting lets in control characters, and no escapes.
  if (!regex) regex = Regex::AnyText();
  if (Regex confined = *regex; confined.Confine(least, most)) {
    regex = std::move(confined);
  } else if (regex->shortest() > most || regex->longest() < least || source == nullptr) {
    return std::nullopt;
  } else {
    document.Cannot(*source, "cannot be combined with minLength and maxLength");
  }
  return absl::StrCat(R"({"type":"string","pattern":)", QuotedPattern(*regex, spelling), "}");
}

std::optional<std::string> WriteNumber(const SchemaDocument& document, const Case& one) {
  const int64_t step = StepOf(document, one);
  if ((one.types & kInteger) == 0) {
    if (document.strict()) throw SchemaError("asks for a number that is not whole");
  } else if (step > 0 || (one.types & kFraction) == 0) {
    return WriteInteger(document, one, step);
  }
  const std::optional<Bound> low = SchemaLogic::Limit(one, /*upper=*/false);
  const std::optional<Bound> high = SchemaLogic::Limit(one, /*upper=*/true);
  // XGrammar writes six decimals, and nothing at all if no such number is in the range.
  if (low && high && high->value - low->value < 2e-6L) {
    const long double middle = (low->value + high->value) / 2;
    return absl::StrFormat(R"({"enum":[%.17g]})", static_cast<double>(middle));
  }
  std::string text = R"({"type":"number")";
  for (const bool upper : {false, true}) {
    const std::optional<Bound> limit = SchemaLogic::Limit(one, upper);
    if (!limit) continue;
    const long double outward = upper ? limit->value : -limit->value;
    if (outward < -kLargestBoundedNumber) return WriteInteger(document, one, 0);
    const auto value =
        static_cast<double>(std::min(outward, kLargestBoundedNumber) * (upper ? 1 : -1));
    const char* keyword = limit->exclusive ? (upper ? "exclusiveMaximum" : "exclusiveMinimum")
                                           : (upper ? "maximum" : "minimum");
    absl::StrAppendFormat(&text, R"(,"%s":%.17g)", keyword, value);
  }
  return text + "}";
}

}  // namespace weft::constraint
