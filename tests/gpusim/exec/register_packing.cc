#include "tests/gpusim/exec/register_packing.h"

#include <algorithm>
#include <climits>

#include "tests/gpusim/exec/flow_graph.h"

namespace weft::gpusim {
namespace {

struct Lifetime {
  int first = INT_MAX;
  int last = -1;
  std::vector<int> read_first_in;  // Basic blocks.
  std::vector<int> overwritten_in;

  void Cover(int instruction) {
    first = std::min(first, instruction);
    last = std::max(last, instruction);
  }
};

std::vector<Lifetime> FindUses(const std::vector<Instruction>& instructions,

                               const std::vector<BasicBlock>& blocks, size_t registers) {
  std::vector<Lifetime> lifetimes(registers);
  for (int block = 0; block < blocks.size(); ++block) {
    for (int i = blocks[block].begin; i < blocks[block].end; ++i) {
      const Instruction& instruction = instructions[i];
      const auto note = [&](Slot name, bool writes) {
        if (name == kNoSlot || name >= registers) return;
        Lifetime& life = lifetimes[name];
        life.Cover(i);
        if (!life.overwritten_in.empty() && life.overwritten_in.back() == block) return;
        if (!writes) life.read_first_in.push_back(block);
        if (writes && instruction.guard == kNoSlot) life.overwritten_in.push_back(block);
      };
      note(instruction.guard, false);
      for (const bool writes : {false, true}) {
        for (int position = 0; position < instruction.operand_count; ++position) {
          if ((instruction.written >> position & 1) == writes)
            note(instruction.operands[position], writes);
        }
      }
    }
  }
  return lifetimes;
}

// Walks back from each read to the writes that reach it. A register that may be read unwritten thus
// lives from the first instruction, and keeps its poison.
void CoverPaths(const std::vector<BasicBlock>& blocks, Lifetime& life) {
  if (life.read_first_in.empty()) return;
  std::vector<bool> entered(blocks.size());
  std::vector<int>& pending = life.read_first_in;
  while (!pending.empty()) {
    const int block = pending.back();
    pending.pop_back();
    if (entered[block]) continue;
    entered[block] = true;
    life.Cover(blocks[block].begin);
    for (const int before : blocks[block].predecessors) {
      life.Cover(blocks[before].end - 1);
      if (!std::binary_search(life.overwritten_in.begin(), life.overwritten_in.end(), before)) {
        pending.push_back(before);
      }
    }
  }
}

std::vector<bool> FindWatched(const std::vector<Instruction>& instructions, size_t registers) {
  std::vector<bool> watched(registers);
  for (const Instruction& instruction : instructions) {
    for (const Slot name : instruction.fragments) watched[name] = true;
  }
  for (bool grew = true; grew;) {
    grew = false;
    for (const Instruction& instruction : instructions) {
      const Slot to = instruction.operands[0];
      const Slot from = instruction.operands[1];
      if (!instruction.is_move || std::max(to, from) >= registers) continue;
      if (watched[to] != watched[from]) watched[to] = watched[from] = grew = true;
    }
  }
  return watched;
}

}  // namespace

Packing PackRegisters(const std::vector<Instruction>& instructions,
                      const std::vector<int>& register_bits) {
  const std::vector<BasicBlock> blocks = FindBasicBlocks(instructions);
  std::vector<Lifetime> lifetimes = FindUses(instructions, blocks, register_bits.size());
  const std::vector<bool> watched = FindWatched(instructions, register_bits.size());
  Packing packing{.slot_of = std::vector<Slot>(register_bits.size(), kNoSlot)};
  std::vector<std::vector<int>> born(instructions.size());
  std::vector<std::vector<int>> dying(instructions.size());
  for (int name = 0; name < lifetimes.size(); ++name) {
    Lifetime& life = lifetimes[name];
    if (watched[name]) packing.slot_of[name] = packing.watched_slots++;
    if (watched[name] || life.last < 0) continue;
    CoverPaths(blocks, life);
    born[life.first].push_back(name);
    dying[life.last].push_back(name);
  }

  packing.slots = packing.watched_slots;
  std::vector<Slot> unused[2];  // Narrow and wide.
  for (size_t i = 0; i < instructions.size(); ++i) {
    for (const int name : born[i]) {
      const bool wide = register_bits[name] == 64;
      if (unused[wide].empty()) {
        unused[wide].push_back(packing.slots);
        packing.slots += wide ? 2 : 1;
      }
      packing.slot_of[name] = unused[wide].back();
      unused[wide].pop_back();
    }
    for (const int name : dying[i]) {
      unused[register_bits[name] == 64].push_back(packing.slot_of[name]);
    }
  }
  return packing;
}

}  // namespace weft::gpusim
