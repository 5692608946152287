// What OLMo's families have in common. A norm acts on what a branch gives, rather than on what it
// reads. The norms of the queries and of the keys each span all the heads.
#pragma once

#include "runtime/model/families/llama_style.h"

namespace weft::families {

class OlmoStyle : public LlamaStyle {
 public:
  using LlamaStyle::LlamaStyle;

  void AddLayer(int layer, bool slides) const;
};

}  // namespace weft::families
