#include "runtime/model/families/settings.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"

namespace weft::families {

int ReadSize(const JsonField& size, int most, int usual) {
  return usual == 0 || size.is_set() ? size.Size(most) : usual;
}

int ReadMultiple(const JsonField& size, int of, int most, int usual) {
  const int value = ReadSize(size, most, usual);
  if (value % of == 0) return value;
  size.RefuseValue(absl::StrCat("it must be a multiple of ", of));
  return of;
}

void RequireWord(const JsonField& text, std::initializer_list<std::string_view> words) {
  if (!text.is_set() || std::ranges::count(words, text.Required<std::string>()) > 0) return;
  text.RefuseValue("Weft implements only " + std::string(*words.begin()) + " in this family");
}

float ReadFactor(const JsonField& factor, float usual) {
  return static_cast<float>(factor.Number(1e-6, 1e6).value_or(usual));
}

float ReadSoftcap(const JsonField& cap, float usual) {
  return cap.is_null() ? 0 : ReadFactor(cap, usual);
}

int ShareAmongHeads(const JsonField& heads, int count, int hidden_size) {
  if (hidden_size % count == 0 && hidden_size / count <= kLargestHead) return hidden_size / count;
  heads.RefuseValue(absl::StrCat("it must divide the hidden size, ", hidden_size,
                                 ", into heads of at most ", kLargestHead));
  return 2;
}

AttentionShape ReadKvHeads(const JsonField& kv_heads, const JsonField& head_size,
                           AttentionShape usual) {
  const AttentionShape shape{usual.query_heads, ReadSize(kv_heads, kMostHeads, usual.kv_heads),
                             ReadSize(head_size, kLargestHead, usual.head_size)};
  if (shape.query_heads % shape.kv_heads != 0) {
    kv_heads.RefuseValue(absl::StrCat("it must divide num_attention_heads, ", shape.query_heads));
  }
  if (shape.head_size % 2 != 0) head_size.RefuseValue("rotation needs an even head size");
  return shape;
}

Activation ReadActivation(const JsonField& name, Activation if_absent) {
  if (!name.is_set()) return if_absent;
  const auto text = name.Required<std::string>();
  if (text == "silu" || text == "swish") return Activation::kSilu;
  if (text == "gelu_new" || text == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  name.RefuseValue("Weft implements only silu, gelu_new and gelu_pytorch_tanh");
  return if_absent;
}

ExpertCounts ReadExpertCounts(const JsonField& all, const JsonField& chosen, ExpertCounts usual) {
  const ExpertCounts counts{ReadSize(all, Routing::kMostExperts, usual.all),
                            ReadSize(chosen, Routing::kMostChosen, usual.chosen)};
  if (counts.chosen > counts.all) {
    chosen.RefuseValue(
        absl::StrCat("a token cannot have ", counts.chosen, " of ", counts.all, " experts"));
  }
  return counts;
}

}  // namespace weft::families
