#include "tests/gpusim/exec/flow_graph.h"

#include <algorithm>

namespace weft::gpusim {
namespace {

// The blocks that can be reached from `pending` along `edges` without passing `barred`.
std::vector<bool> Reach(const std::vector<BasicBlock>& blocks, std::vector<int> pending, int barred,
                        std::vector<int> BasicBlock::* edges) {
  std::vector<bool> reached(blocks.size());
  while (!pending.empty()) {
    const int block = pending.back();
    pending.pop_back();
    if (block == barred || reached[block]) continue;
    reached[block] = true;
    for (const int next : blocks[block].*edges) pending.push_back(next);
  }
  return reached;
}

// The blocks of the loop that begins at `head`: none, unless a block that can be reached only
// through `head` leads back to it.
std::vector<int> LoopAt(const std::vector<BasicBlock>& blocks, int head) {
  const std::vector<bool> bypassing = Reach(blocks, {0}, head, &BasicBlock::successors);
  std::vector<int> latches = blocks[head].predecessors;
  std::erase_if(latches, [&](int block) { return bypassing[block]; });
  if (latches.empty()) return {};
  const std::vector<bool> inside = Reach(blocks, latches, head, &BasicBlock::predecessors);
  std::vector<int> loop = {head};
  for (int block = 0; block < blocks.size(); ++block) {
    if (inside[block]) loop.push_back(block);
  }
  return loop;
}

}  // namespace

std::vector<BasicBlock> FindBasicBlocks(const std::vector<Instruction>& instructions) {
  std::vector<bool> begins(instructions.size() + 1);
  begins[0] = true;
  for (const Instruction& instruction : instructions) {
    if (instruction.flow == Flow::kBranch) begins[instruction.offset] = true;
    if (instruction.flow == Flow::kBranch || instruction.flow == Flow::kExit) {
      begins[instruction.index + 1] = true;
    }
  }
  std::vector<BasicBlock> blocks;
  std::vector<int> block_of(instructions.size());
  for (int i = 0; i < instructions.size(); ++i) {
    if (begins[i]) blocks.push_back({.begin = i});
    blocks.back().end = i + 1;
    block_of[i] = static_cast<int>(blocks.size()) - 1;
  }
  for (int block = 0; block < blocks.size(); ++block) {
    const Instruction& last = instructions[blocks[block].end - 1];
    const bool leaves = last.flow == Flow::kBranch || last.flow == Flow::kExit;
    std::vector<int>& successors = blocks[block].successors;
    if (last.flow == Flow::kBranch) successors.push_back(block_of[last.offset]);
    if (!leaves || last.guard != kNoSlot) successors.push_back(block + 1);
    for (const int successor : successors) blocks[successor].predecessors.push_back(block);
  }
  return blocks;
}

std::vector<std::vector<int>> FindLoops(const std::vector<Instruction>& instructions) {
  const std::vector<BasicBlock> blocks = FindBasicBlocks(instructions);
  std::vector<std::vector<int>> loops;
  for (int head = 0; head < blocks.size(); ++head) {
    if (blocks[head].predecessors.size() > 1) loops.push_back(LoopAt(blocks, head));
  }
  std::sort(loops.begin(), loops.end(),
            [](const auto& a, const auto& b) { return a.size() > b.size(); });
  std::vector<std::vector<int>> heads(instructions.size());
  for (const std::vector<int>& loop : loops) {
    for (const int block : loop) {
      for (int i = blocks[block].begin; i < blocks[block].end; ++i) {
        heads[i].push_back(blocks[loop[0]].begin);
      }
    }
  }
  return heads;
}

}  // namespace weft::gpusim
