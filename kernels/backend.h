// The interface between a model and a device. A Backend holds memory and weights, a Pipeline takes
// batches, and a Step offers the operations over one batch.
//
// Invariance: an output row's bits depend only on the weights, that row's input and adapter and,
// for attention, the earlier tokens of its own sequence. Never on other rows, on how a sequence was
// cut into batches, on page ids or on the number of threads.
//
// Errors: the first failure (no memory, a device fault) sticks. Later calls do nothing but stay
// safe, and Backend::failure() names the cause. Arguments of the wrong shape abort.
//
// Threads: one thread at a time uses a back end and all that it made, and none of that outlives it.
// Adapters are the exception to this and to the rule on errors: see Backend::LoadAdapter.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/batch.h"
#include "kernels/tensor.h"
#include "kernels/traits.h"
#include "kernels/weights.h"

namespace weft {

// Something in a back end's memory, in a layout private to that back end.
class Resident {
 public:
  Resident() = default;
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;
  virtual ~Resident() = default;

  virtual size_t bytes() const = 0;
};

class Buffer : public Resident {
 public:
  virtual Tensor tensor() const = 0;
};

class LinearLayer : public Resident {};
class ExpertLayer : public Resident {};
class LatentLayer : public Resident {};
class DeltaLayer : public Resident {};
class NormLayer : public Resident {};
class Rotary : public Resident {};
class KvCache : public Resident {};
class Adapter : public Resident {};

// One of the two is set.
struct LoadedAdapter {
  std::unique_ptr<Adapter> adapter;
  std::string failure;
};

// Pages of one size, each of which may hold keys and values at one time and state at another.
class PageMemory : public Resident {};

struct AttentionShape {
  int query_heads = 0;
  int kv_heads = 0;  // Divides query_heads.
  int head_size = 0;

  bool operator==(const AttentionShape&) const = default;
};

// Where a cache lies, if it has no memory of its own. It takes its bytes_per_token() * kPageTokens
// bytes of each page that the table names, and touches no others.
struct Placement {
  static constexpr size_t kAlignment = 64;  // Of the offset, and of the size of a page.

  PageMemory* memory = nullptr;  // It outlives the cache, whose bytes() are then 0.
  size_t offset = 0;
  int table = 0;  // Its window is 0, or that of every layer of the cache.
};

// The keys and values of layers whose heads have one shape.
struct KvCacheShape {
  int layers = 0;
  int pages = 0;
  int kv_heads = 0;
  int head_size = 0;
  DType dtype = DType::kF16;  // 16 bits. On a GPU, the activations' type.
  // Holds each key and value as int8 codes instead. Every kInt8Block channels of a token's head
  // (the last may be fewer) have one f16 scale: their largest magnitude / 127. A code is value /
  // scale, rounded to nearest and kept within +-127. A back end may reorder a key's channels first.
  bool int8 = false;
  // If not 0, the cache is for latent attention. Its one head holds a latent of head_size channels
  // and then this many rotated ones, never as int8.
  int rotated = 0;
  Placement placement;

  static constexpr int kInt8Block = 32;

  size_t bytes_per_token() const {
    if (rotated > 0) return size_t{1} * layers * (head_size + rotated) * SizeOf(dtype);
    const size_t head = int8 ? head_size + CeilDiv(head_size, kInt8Block) * SizeOf(DType::kF16)
                             : head_size * SizeOf(dtype);
    return size_t{2} * layers * kv_heads * head;
  }

  // The shape of the attention that reads this cache and gives `columns` values for each token.
  AttentionShape attention(int columns) const { return {columns / head_size, kv_heads, head_size}; }
};

// What an operation does with its result and the output's old value.
enum class Combine { kStore, kAdd, kMultiply };

struct AttentionOptions {
  int layer = 0;  // Among those of the cache.
  float scale = 1;
  int window = 0;  // A token sees this many keys, its own included; 0 for all.
  // RMS norms that come before the rotation. One that is as wide as a head is applied to each head,
  // and one that is as wide as all the heads is applied to them together. Keys have one if queries
  // do. Values may have one, a head wide, only if keys do.
  const NormLayer* query_norm = nullptr;
  const NormLayer* key_norm = nullptr;
  const NormLayer* value_norm = nullptr;
  // If not 0, a scaled score x becomes softcap * tanh(x / softcap).
  float softcap = 0;
  // If set, one row of f32, with a score for each query head. It joins the softmax as it is, and
  // has no value.
  const Buffer* sinks = nullptr;
  // If not, a row of `qkv` holds only queries, and an earlier operation of this step has appended
  // the step's keys and values to that layer of the cache.
  bool appends = true;
};

// One batch on the device. Operations are queued in order, and each works on the rows of the views
// that it is given. "Activations" are of Backend::activation_dtype(); the residual stream and the
// logits are f32 everywhere. Linear's output may be a view of some of a buffer's columns, and so
// may Norm's input and output if they start at a multiple of 8.
class Step {
 public:
  virtual ~Step() = default;

  // A back end may round these up, within BatchLimits::tokens, so as to replay a recorded step. The
  // added rows touch no cache, slot or result.
  virtual int tokens() const = 0;
  virtual int samples() const = 0;

  // out[i] (f32) = `gain` times the weights of `table`'s output number Batch::tokens[i]. A table is
  // a layer with no input order, and not of FP8 or NVFP4. So tied embeddings and their head are
  // held once. Only its matrix counts.
  virtual void Embed(const LinearLayer& table, float gain, Tensor out) = 0;

  // From f32. The result is stored as activations, or stored as or added to f32. `out` may be `in`.
  virtual void Norm(const NormLayer& layer, Tensor in, Tensor out, Combine combine) = 0;

  // out[i] = the norm of in[Batch::samples[first_sample + i].row].
  virtual void NormSampleRows(const NormLayer& layer, Tensor in, int first_sample, Tensor out) = 0;

  // From activations to activations or f32. A layer that has a site takes a row for each token.
  virtual void Linear(const LinearLayer& layer, Tensor in, Tensor out, Combine combine) = 0;

  // Routes each row of `in` (activations) by its row of `logits` (f32), and stores or adds its
  // experts' weighted sum to `out` (f32). Between up and down, values are activations. An expert's
  // weights are read only if a row chose it. A row that is not finite harms no other.
  virtual void Experts(const ExpertLayer& layer, Tensor logits, Tensor in, Tensor out,
                       Combine combine) = 0;

  // A row of `qkv` is its query heads, key heads and value heads. Rotates the queries and keys,
  // appends keys and values to the cache, and attends causally over what the cache then holds.
  // `qkv` may be overwritten. What lies in the cache's unused slots never reaches `out`. The cache
  // and the width of `out` give the heads' shape, which must be one of the pipeline's, as must the
  // window. No sequence of a batch may read a page that another one appends to.
  virtual void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache,
                         Tensor qkv, Tensor out) = 0;

  // The same for latent attention, in that layer of the cache. A row of `queries` (activations) has
  // each head's key_size channels and then its rotated ones. A row of `latents` (f32, and perhaps a
  // view of columns) has the latent before its norm, and then the key's channels to rotate. Both
  // may be overwritten. A row of `out` (activations) gets each head's value.
  virtual void LatentAttention(const LatentLayer& layer, const Rotary& rotary, KvCache& cache,
                               int cache_layer, Tensor queries, Tensor latents, Tensor out) = 0;

  // Runs each sequence's rows through that layer of its state, as Batch::states says. A row of
  // `qkvz` (activations) may be overwritten. A row of `gates` (f32) has every head's b, and then
  // every head's a. `out` is activations. A row that is not finite harms no other sequence.
  virtual void DeltaRule(const DeltaLayer& layer, PageMemory& states, int state_layer, Tensor qkvz,
                         Tensor gates, Tensor out) = 0;

  // Row i of `logits` gives the result of Batch::samples[first_sample + i], and may be overwritten.
  virtual void Sample(Tensor logits, int first_sample) = 0;
};

// Must queue the same operations whenever tokens() and samples() are the same: a back end may
// record it once and replay the recording.
using ForwardPass = std::function<void(Step&)>;

struct PipelineShape {
  BatchLimits limits;
  std::vector<AttentionShape> attention;  // Each shape that the pass attends with.
  int vocabulary = 0;
  std::vector<int> windows = {0};  // Each AttentionOptions::window that it attends with.
  // For each of a sequence's page tables, the window beyond which it may lack pages; 0 for none.
  std::vector<int> tables = {0};
  int state_pages = 0;  // That one state takes, over all recurrent layers.
  bool takes_adapters = false;
};

// Runs batches through a forward pass, in order. It owns the slots and all scratch memory, so a
// step allocates nothing.
class Pipeline {
 public:
  virtual ~Pipeline() = default;

  // How many batches may be submitted and not yet awaited: 1 or 2.
  virtual int depth() const = 0;

  // Records the pass for each size of step that this back end replays, in place of any earlier
  // recordings, and runs none of it. Nothing else records. No batch may be in flight.
  virtual void RecordSteps() {}

  // `batch` may be reused as soon as this returns.
  virtual void Submit(const Batch& batch) = 0;

  // Waits for the oldest submitted batch, and gives a result for each of its sample rows, valid
  // until the next call of Submit or Wait. Gives nothing once the back end has failed.
  virtual std::optional<std::span<const SampleResult>> Wait() = 0;
};

// The back ends that a user may choose from.
enum class DeviceKind { kCpu, kCuda };

struct DeviceMemory {
  size_t total = 0;
  size_t available = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Traits traits() const = 0;
  DType activation_dtype() const { return traits().activations; }
  // The instruction set or the GPU architecture, such as "avx2" or "sm_90". Results are
  // bit-identical wherever this and the build are the same.
  virtual std::string architecture() const = 0;
  // For the log, such as "cpu (avx2, 8 threads)".
  virtual std::string description() const = 0;
  virtual DeviceMemory memory() const = 0;
  virtual std::optional<std::string> failure() const = 0;

  // Why this back end cannot run attention of that shape, if it cannot.
  virtual std::optional<std::string> Refuses(const AttentionShape& shape) const = 0;
  virtual std::optional<std::string> RefusesLatent(const LatentShape& shape) const = 0;
  virtual std::optional<std::string> RefusesDelta(const DeltaShape& shape) const = 0;

  // Rows start on 16-byte boundaries. The contents are undefined.
  virtual std::unique_ptr<Buffer> Allocate(DType dtype, int rows, int columns) = 0;
  // Copy a view's rows x columns values, converting their type, and wait. Not for use in a step.
  virtual void Upload(std::span<const float> values, Tensor to) = 0;
  virtual void Download(Tensor from, std::span<float> values) = 0;

  virtual std::unique_ptr<LinearLayer> Load(const LinearWeights& weights) = 0;
  virtual std::unique_ptr<ExpertLayer> Load(const ExpertWeights& weights) = 0;
  virtual std::unique_ptr<LatentLayer> Load(const LatentWeights& weights) = 0;
  virtual std::unique_ptr<DeltaLayer> Load(const DeltaWeights& weights) = 0;
  virtual std::unique_ptr<NormLayer> Load(const NormWeights& weights) = 0;
  virtual std::unique_ptr<Rotary> Load(const RotaryTable& table) = 0;

  // Any thread may call this, even while steps run, and any may destroy the result once its steps
  // have ended. A failure, which means that memory ran out, leaves the back end as it was.
  virtual LoadedAdapter LoadAdapter(const AdapterWeights& weights) const = 0;

  // With either, host memory is touched only as pages are used.
  virtual std::unique_ptr<PageMemory> CreatePageMemory(int pages, size_t page_bytes) = 0;
  virtual std::unique_ptr<KvCache> CreateKvCache(const KvCacheShape& shape) = 0;

  // Call it after loading every layer that `pass` uses: their shapes size the scratch memory. The
  // pass is not called yet, so the cache may be made later, from the memory that is left.
  virtual std::unique_ptr<Pipeline> CreatePipeline(const PipelineShape& shape,
                                                   ForwardPass pass) = 0;

  // Times the kernels that could serve `pass`, and keeps the fastest for the pipelines that are
  // created afterwards. No result changes by a bit. The pass's buffers are overwritten.
  virtual void Tune(const BatchLimits& /*limits*/, const ForwardPass& /*pass*/) {}

  // Tries the kernels that the loaded layers and caches will use in a pipeline of that shape, where
  // a driver or a chip could get them wrong. A wrong result becomes the back end's failure.
  virtual void Check(const PipelineShape& shape) = 0;

  // For a device that has broken the invariance rule: moves on to the next way of running that
  // should give the same bits more slowly, if one is left, and names what that does without. Only
  // pipelines that are created afterwards may be used.
  virtual std::optional<std::string> FallBack() { return std::nullopt; }
};

}  // namespace weft
