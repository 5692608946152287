#include "tests/gpusim/checks/counters.h"

#include <algorithm>
#include <utility>

#include "tests/gpusim/exec/flow_graph.h"

namespace weft::gpusim {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// Calls `visit` once with each distinct address / unit among the lanes.
template <typename Visit>
void ForEachDistinct(const LaneAddresses& addresses, Mask lanes, uint64_t unit, Visit visit) {
  uint64_t seen[kLanes];
  uint64_t* end = seen;
  ForEachLane(lanes, [&](int lane) {
    const uint64_t value = addresses[lane] / unit;
    if (std::find(seen, end, value) != end) return;
    *end++ = value;
    visit(value);
  });
}

}  // namespace

Counts& Counts::operator+=(const Counts& other) {
  instructions += other.instructions;
  mmas += other.mmas;
  sectors_read += other.sectors_read;
  sectors_written += other.sectors_written;
  bank_conflicts += other.bank_conflicts;
  wgmma_flop += other.wgmma_flop;
  bulk_bytes_read += other.bulk_bytes_read;
  bulk_bytes_written += other.bulk_bytes_written;
  instructions_under_wgmma += other.instructions_under_wgmma;
  return *this;
}

Counters::Counters(const Program& program, const GlobalMemory& memory)
    : program_(program), memory_(memory), counts_(program.instructions.size()) {}

void Counters::CountMma(const Instruction& instruction) {
  ++counts_[instruction.index].mmas;
  block_worked_ = true;
}

void Counters::CountWgmma(const Instruction& instruction, uint64_t n) {
  counts_[instruction.index].mmas += n / 8;
  counts_[instruction.index].wgmma_flop += n * 16 * 16 * 2;
  block_worked_ = true;
}

void Counters::CountSector(const Instruction& instruction, uint64_t sector, bool writes) {
  const uint64_t address = sector * kSectorBytes;
  Traffic& traffic = traffic_[GlobalMemory::NumberOf(address)];
  AllocationCounts& counts = traffic.counts;
  if (counts.address == nullptr) {
    counts.address = std::bit_cast<const void*>(address - GlobalMemory::OffsetOf(address));
    counts.bytes = memory_.SizeAt(address);
    traffic.read.resize(counts.bytes / kSectorBytes + 1);
  }
  if (writes) {
    ++counts_[instruction.index].sectors_written;
    ++counts.sectors_written;
    return;
  }
  ++counts_[instruction.index].sectors_read;
  ++counts.sectors_read;
  ++counts.sectors_read_by_width[instruction.memory.bytes];
  auto read = traffic.read[GlobalMemory::OffsetOf(address) / kSectorBytes];
  counts.distinct_sectors_read += !read;
  read = true;
}

void Counters::CountGlobal(const Instruction& instruction, const LaneAddresses& addresses,
                           Mask lanes, bool writes) {
  block_worked_ |= writes;
  ForEachDistinct(addresses, lanes, kSectorBytes,
                  [&](uint64_t sector) { CountSector(instruction, sector, writes); });
}

void Counters::CountBulk(const Instruction& instruction, uint64_t address, uint32_t bytes,
                         bool writes) {
  block_worked_ |= writes;
  Counts& counts = counts_[instruction.index];
  (writes ? counts.bulk_bytes_written : counts.bulk_bytes_read) += bytes;
  for (uint64_t sector = address / kSectorBytes; sector * kSectorBytes < address + bytes;
       ++sector) {
    CountSector(instruction, sector, writes);
  }
}

// A pass serves 128 bytes: a whole warp's words, half a warp's pairs or a quarter's quadruples.
// Lanes conflict when they want different addresses in the same banks in the same pass.
void Counters::CountShared(const Instruction& instruction, const LaneAddresses& addresses,
                           Mask lanes) {
  const int unit = std::max<int>(instruction.memory.bytes, kBankBytes);
  const int lanes_a_pass = kBanks * kBankBytes / unit;
  for (int first = 0; first < kLanes; first += lanes_a_pass) {
    const Mask pass = lanes & (kAllLanes >> (kLanes - lanes_a_pass) << first);
    int wanted[kBanks] = {};
    int most = 1;
    ForEachDistinct(addresses, pass, unit,
                    [&](uint64_t value) { most = std::max(most, ++wanted[value % lanes_a_pass]); });
    counts_[instruction.index].bank_conflicts += most - 1;
  }
}

void Counters::EndBlocks(int blocks) {
  launch_.blocks_run += blocks;
  if (std::exchange(block_worked_, false)) launch_.working_blocks += blocks;
}

LaunchCounts Counters::Finish() {
  launch_.kernel = program_.name;
  std::vector<std::vector<int>> loops = FindLoops(program_.instructions);
  for (size_t i = 0; i < counts_.size(); ++i) {
    if (program_.opcodes[i].starts_with("wgmma")) counts_[i].instructions_under_wgmma = 0;
    const int load_bytes = counts_[i].sectors_read > 0 ? program_.instructions[i].memory.bytes : 0;
    launch_.instructions.push_back({std::string(program_.opcodes[i]), program_.sources[i],
                                    std::move(loops[i]), load_bytes, counts_[i]});
    launch_.total += counts_[i];
  }
  for (const auto& [number, traffic] : traffic_) launch_.allocations.push_back(traffic.counts);
  return std::move(launch_);
}

}  // namespace weft::gpusim
