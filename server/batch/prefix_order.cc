// A quicksort of strings that compares each with the pivot only once a round. Those that part from
// the pivot at the same place and in the same way form a group for the next round.
#include "server/batch/prefix_order.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "runtime/base/status.h"

namespace weft::batch {
namespace {

// Far more than real prompts need. It bounds the time for those that are made to be slow.
constexpr int kMostRounds = 32;

struct Parting {
  uint32_t shared = 0;  // The bytes that it has in common with the pivot.
  std::array<char, 8> next = {};
  bool has_more = false;  // After those.

  auto operator<=>(const Parting&) const = default;
};

Parting PartingOf(const std::string& prompt, const std::string& pivot) {
  const size_t shared = std::ranges::mismatch(prompt, pivot).in1 - prompt.begin();
  Parting parting{static_cast<uint32_t>(shared)};
  parting.has_more =
      shared + prompt.copy(parting.next.data(), parting.next.size(), shared) < prompt.size();
  return parting;
}

// Sorts one group, and adds the smaller ones that it leaves.
absl::Status Divide(const Requests& requests, std::span<Entry> group,
                    std::vector<std::span<Entry>>& smaller) {
  WEFT_ASSIGN_OR_RETURN(const Request pivot, requests.Read(group[group.size() / 2]));
  std::vector<std::pair<Parting, Entry>> sorted;
  sorted.reserve(group.size());
  for (const Entry& entry : group) {
    WEFT_ASSIGN_OR_RETURN(const Request request, requests.Read(entry));
    sorted.emplace_back(PartingOf(request.prompt, pivot.prompt), entry);
  }
  std::ranges::sort(sorted, {},
                    [](const auto& one) { return std::tie(one.first, one.second.line.number); });
  for (size_t first = 0, end = 0; first < group.size(); first = end) {
    const Parting& parting = sorted[first].first;
    for (; end < group.size() && sorted[end].first == parting; ++end)
      group[end] = sorted[end].second;
    if (parting.has_more && end - first > 2) smaller.push_back(group.subspan(first, end - first));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status OrderByPrefix(const Requests& requests, std::span<Entry> entries) {
  std::vector<std::span<Entry>> groups;
  if (!entries.empty()) groups.push_back(entries);
  for (int round = 0; round < kMostRounds; ++round) {
    for (const std::span<Entry> group : std::exchange(groups, {})) {
      WEFT_RETURN_IF_ERROR(Divide(requests, group, groups));
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::batch
