#include "kernels/cuda/base/graph.h"

namespace weft::cuda {

Graph::Graph(Context& context, const std::function<void()>& queue) : context_(context) {
  constexpr std::string_view kAction = "recording a graph";
  if (!context.ok() ||
      !context.Check(cudaStreamBeginCapture(context.stream(), cudaStreamCaptureModeThreadLocal),
                     kAction)) {
    return;
  }
  queue();
  cudaGraph_t graph = nullptr;
  if (context.Check(cudaStreamEndCapture(context.stream(), &graph), kAction) &&
      context.Check(cudaGraphInstantiate(&executable_, graph, 0), kAction)) {
    // Otherwise the first launch would take the time, and the device memory.
    context.Check(cudaGraphUpload(executable_, context.stream()), kAction);
  }
  if (graph != nullptr) context.Check(cudaGraphDestroy(graph), kAction);
}

Graph::~Graph() {
  if (executable_ != nullptr) context_.Check(cudaGraphExecDestroy(executable_), "freeing a graph");
}

void Graph::Launch() {
  if (context_.ok()) {
    context_.Check(cudaGraphLaunch(executable_, context_.stream()), "launching a graph");
  }
}

}  // namespace weft::cuda
