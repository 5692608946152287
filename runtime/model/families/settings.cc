#include "runtime/model/families/settings.h"

#include <string>

#include "absl/strings/str_cat.h"

namespace weft::families {

int ReadHeadSize(const JsonField& heads, int hidden_size) {
  const int count = heads.Size(kMostHeads);
  if (hidden_size % count == 0 && hidden_size / count <= kLargestHead) return hidden_size / count;
  heads.RefuseValue(absl::StrCat("it must divide the hidden size, ", hidden_size,
                                 ", into heads of at most ", kLargestHead));
  return 2;
}

Activation ReadActivation(const JsonField& name, Activation if_absent) {
  if (!name.is_set()) return if_absent;
  const auto text = name.Required<std::string>();
  if (text == "silu" || text == "swish") return Activation::kSilu;
  if (text == "gelu_new" || text == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  name.RefuseValue("Weft implements only silu, gelu_new and gelu_pytorch_tanh");
  return if_absent;
}

}  // namespace weft::families
