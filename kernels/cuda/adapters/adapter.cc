#include "kernels/cuda/adapters/adapter.h"

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::cuda {
namespace {

// Each matrix starts on a whole vector.
size_t DownValues(const LowRankTerm& term) {
  return size_t{1} * RoundUp(term.rank, kRankMultiple) * RoundUp(term.inputs(), kVectorInputs);
}
size_t UpValues(const LowRankTerm& term) {
  return size_t{1} * RoundUp(term.rank, kRankMultiple) * RoundUp(term.outputs, kVectorInputs);
}

// Adds the site's values to `host`, whose copy will lie at `device`.
DeviceSite PackSite(std::span<const LowRankTerm> terms, DType dtype, const uint16_t* device,
                    std::vector<uint16_t>& host) {
  WEFT_CHECK(terms.size() <= AdapterWeights::kMostTerms);
  const auto append = [&](size_t count) {
    host.resize(host.size() + count);
    return host.size() - count;
  };
  DeviceSite site{.down = device + host.size()};
  for (const LowRankTerm& term : terms) {
    const size_t start = append(DownValues(term));
    const size_t inputs = term.inputs();
    const size_t stride = RoundUp(term.inputs(), kVectorInputs);
    for (size_t i = 0; i < term.down.size(); ++i) {
      StoreFloat(term.down[i], host.data(), dtype, start + i / inputs * stride + i % inputs);
    }
  }
  for (int index = 0, output = 0; const LowRankTerm& term : terms) {
    WEFT_CHECK(term.rank <= LowRankTerm::kMostRank);
    const size_t start = append(UpValues(term));
    for (size_t i = 0; i < term.up.size(); ++i) {
      StoreFloat(term.up[i], host.data(), dtype,
                 start + i % term.rank * term.outputs + i / term.rank);
    }
    const int rank = RoundUp(term.rank, kRankMultiple);
    site.terms[index++] = {device + start, output, output + term.outputs,
                           site.rank,      rank,   term.scale};
    site.rank += rank;
    output += term.outputs;
  }
  return site;
}

}  // namespace

LoadedAdapter DeviceAdapter::Load(const DeviceInfo& device, const AdapterWeights& weights,
                                  DType dtype) {
  size_t count = 0;
  for (const auto& terms : weights.sites) {
    for (const LowRankTerm& term : terms) count += DownValues(term) + UpValues(term);
  }
  auto adapter = std::make_unique<DeviceAdapter>(device);
  Context& context = adapter->context_;
  adapter->values_ = Memory::OnDevice(context, count * sizeof(uint16_t), "an adapter");
  if (!context.ok()) return {.failure = *context.failure()};

  std::vector<uint16_t> values;
  values.reserve(count);
  std::vector<DeviceSite> sites;
  sites.reserve(weights.sites.size());
  for (const auto& terms : weights.sites) {
    sites.push_back(PackSite(terms, dtype, adapter->values_.as<uint16_t>(), values));
  }
  context.CopyToDevice(adapter->values_.as<void>(), values.data(), adapter->values_.bytes());
  adapter->sites_ = Memory::CopyOf(context, sites, "an adapter");
  if (!context.ok()) return {.failure = *context.failure()};
  return {std::move(adapter)};
}

}  // namespace weft::cuda
