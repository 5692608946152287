#include "tests/gpusim/exec/special_registers.h"

#include <algorithm>

namespace weft::gpusim {
namespace {

constexpr int kAxes = 3;

Coordinates CoordinatesOf(int64_t index, const Coordinates& size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

Coordinates ClustersInGrid(const Launch& launch) {
  Coordinates clusters = launch.grid;
  for (int axis = 0; axis < kAxes; ++axis) clusters[axis] /= launch.cluster[axis];
  return clusters;
}

Mask LanesBelow(ThreadPlace place) { return Bit(place.thread % kLanes) - 1; }
Mask LanesUpTo(ThreadPlace place) { return 2 * LanesBelow(place) + 1; }

struct Special {
  std::string_view name;
  Coordinates (*value)(const Launch&, ThreadPlace);  // Only the first, if it has no axes.
};

// The first two depend on the cluster.
constexpr Special kSpecials[] = {
    {"%ctaid", BlockIndexOf},
    {"%clusterid",
     [](auto& launch, auto at) { return CoordinatesOf(at.cluster, ClustersInGrid(launch)); }},
    {"%cluster_ctaid",
     [](auto& launch, auto at) { return CoordinatesOf(at.rank, launch.cluster); }},
    {"%tid", [](auto& launch, auto at) { return CoordinatesOf(at.thread, launch.block); }},
    {"%nctaid", [](auto& launch, auto) { return launch.grid; }},
    {"%nclusterid", [](auto& launch, auto) { return ClustersInGrid(launch); }},
    {"%cluster_nctaid", [](auto& launch, auto) { return launch.cluster; }},
    {"%ntid", [](auto& launch, auto) { return launch.block; }},
    {"%cluster_ctarank", [](auto&, auto at) { return Coordinates{uint32_t(at.rank)}; }},
    {"%laneid", [](auto&, auto at) { return Coordinates{uint32_t(at.thread % kLanes)}; }},
    {"%lanemask_lt", [](auto&, auto at) { return Coordinates{LanesBelow(at)}; }},
    {"%lanemask_le", [](auto&, auto at) { return Coordinates{LanesUpTo(at)}; }},
    {"%lanemask_gt", [](auto&, auto at) { return Coordinates{~LanesUpTo(at)}; }},
    {"%lanemask_ge", [](auto&, auto at) { return Coordinates{~LanesBelow(at)}; }},
};

}  // namespace

int FindSpecial(std::string_view name) {
  const size_t dot = name.find('.');
  const int axis = dot == std::string_view::npos ? 0 : name.back() - 'x';
  const Special* found = std::ranges::find(kSpecials, name.substr(0, dot), &Special::name);
  if (found == std::end(kSpecials) || axis < 0 || axis >= kAxes) return -1;
  return (found - kSpecials) * kAxes + axis;
}

bool DependsOnCluster(int special) { return special / kAxes < 2; }

uint32_t ValueOfSpecial(int special, const Launch& launch, ThreadPlace place) {
  return kSpecials[special / kAxes].value(launch, place)[special % kAxes];
}

Coordinates BlockIndexOf(const Launch& launch, ThreadPlace place) {
  const Coordinates cluster = CoordinatesOf(place.cluster, ClustersInGrid(launch));
  Coordinates block = CoordinatesOf(place.rank, launch.cluster);
  for (int axis = 0; axis < kAxes; ++axis) block[axis] += cluster[axis] * launch.cluster[axis];
  return block;
}

}  // namespace weft::gpusim
