#include <weft/attention.h>

#include <new>
#include <type_traits>
#include <utility>

#include "kernels/attention/describe.h"
#include "kernels/attention/devices.h"
#include "kernels/attention/refusal.h"

namespace weft::attn {
namespace {

template <typename Args>
Status Run(const Args& args, const Device& device) {
  try {
    const Problem problem = Describe(args);
    if (problem.batch == 0) return {};
    if constexpr (std::is_same_v<Args, BackwardArgs>) {
      std::visit([&](const auto& on) { RunBackward(problem, on); }, device);
    } else {
      std::visit([&](const auto& on) { RunForward(problem, on); }, device);
    }
    return {};
  } catch (Refusal& refusal) {
    return {refusal.code, std::move(refusal.message)};
  } catch (const std::bad_alloc&) {
    return {Status::Code::kOutOfMemory, "out of memory"};
  }
}

}  // namespace

Status Forward(const ForwardArgs& args, const Device& device) { return Run(args, device); }
Status Backward(const BackwardArgs& args, const Device& device) { return Run(args, device); }
Status ForwardWithCache(const CacheArgs& args, const Device& device) { return Run(args, device); }

}  // namespace weft::attn
