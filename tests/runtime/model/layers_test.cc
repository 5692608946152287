// Models whose layers differ from each other in ways that no family's do.
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "runtime/model/cache_plan.h"
#include "runtime/model/families/llama_style.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/accuracy.h"

namespace weft {
namespace {

class MixedLayersTest : public AccuracyTest {};

// The fixture's two query heads share a key head. Giving each a copy of it, in the first layer
// only, changes that layer's shape and its cache, and leaves the answers as transformers gave them.
TEST_P(MixedLayersTest, EachLayerHasItsOwnHeadsAndCache) {
  const ScratchFolder folder;
  folder.CopyFrom("tests/fixtures/variants/rope-llama3");
  RawTensors tensors = folder.ReadTensors();
  for (const std::string name : {"k_proj", "v_proj"}) {
    RawTensor& tensor = tensors.at("model.layers.0.self_attn." + name + ".weight");
    tensor.shape[0] *= 2;
    tensor.bytes += tensor.bytes;
  }
  folder.WriteTensors(tensors);

  Blueprint model{.config = {.vocabulary = 384}};
  const families::LlamaStyle style(JsonField::Load(folder.path() / "config.json").value(), {},
                                   model);
  layers::AttentionSpec ungrouped = style.Attention(0);
  ungrouped.shape.kv_heads = 2;
  style.AddBlock(0, ungrouped, style.Mlp(0));
  style.AddBlock(1, style.Attention(1), style.Mlp(1));
  style.AddEnds();
  EXPECT_EQ(PlanCache(model.inventory, 64, {}).caches.size(), 2);
  EXPECT_EQ(model.inventory.CacheBytesPerToken(DType::kF16, /*int8=*/false), (2 + 1) * 2 * 64 * 2);

  const ModelFiles files = ModelFiles::Open(folder.path(), std::move(model)).value();
  EXPECT_LT(ErrorOf(backend(), files, ReadExpected(folder.path()), tokens()), Allowed(false));
}

WEFT_TEST_ON_DEVICES(MixedLayersTest);

}  // namespace
}  // namespace weft
