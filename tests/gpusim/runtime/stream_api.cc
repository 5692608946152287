// The CUDA runtime's calls for streams, events and graphs.
#include <cuda_runtime_api.h>

#include "tests/gpusim/runtime/device.h"

// The runtime's headers leave these three opaque.
struct CUevent_st : weft::gpusim::Event {};

struct CUgraph_st {
  std::shared_ptr<const weft::gpusim::Graph> work;
};

struct CUgraphExec_st : CUgraph_st {};

namespace weft::gpusim {
namespace {

template <typename T>
T& Valid(T* handle) {
  RefuseUnless(handle != nullptr, cudaErrorInvalidResourceHandle);
  return *handle;
}

template <typename T>
cudaError_t Destroy(T* handle) {
  return Call([&](Device&) { delete &Valid(handle); });
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceSynchronize() {
  return Call([](Device& device) {
    device.streams.ForbidNearCapture("the device is synchronized");
    device.streams.SynchronizeAll();
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Call(
      [&](Device& device) { *stream = device.streams.Create(flags != cudaStreamNonBlocking); });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Call([&](Device& device) { device.streams.Destroy(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call([&](Device& device) { device.streams.Synchronize(stream); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return Call([&](Device& device) {
    RefuseUnless(flags == 0, cudaErrorNotSupported);
    device.streams.Await(stream, Valid(event));
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Call([&](Device&) { *event = new CUevent_st{{(flags & cudaEventDisableTiming) == 0}}; });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return Destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call([&](Device& device) {
    device.streams.Record(Valid(event), stream, [&device] { return device.Now(); });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Call([&](Device&) { Streams::Synchronize(Valid(event)); });
}

// Work runs when the host asks after it, so only what never ends is ever not ready.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Call([&](Device&) {
    try {
      Streams::Synchronize(Valid(event));
    } catch (const Endless&) {
      throw Refusal{cudaErrorNotReady};
    }
  });
}

// The time that was staged, or that the simulation took. Neither says anything about a GPU.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Call([&](Device&) {
    for (const Event* event : {&Valid(start), &Valid(end)}) {
      RefuseUnless(event->timed && event->mark, cudaErrorInvalidResourceHandle);
      RefuseUnless(event->mark->stream->done >= event->mark->position, cudaErrorNotReady);
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return Call([&](Device& device) { device.streams.BeginCapture(stream, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return Call([&](Device& device) {
    *graph = new CUgraph_st{std::make_shared<Graph>(device.streams.EndCapture(stream))};
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return Call([&](Device&) { *executable = new CUgraphExec_st{Valid(graph)}; });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return Call([&](Device& device) {
    device.streams.ForbidInCapture(stream, "a graph is uploaded");
    Valid(executable);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return Call([&](Device& device) {
    device.streams.ForbidInCapture(stream, "a graph is launched");
    device.streams.Enqueue(stream, [graph = Valid(executable).work] {
      for (const Work& work : *graph) work();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return Destroy(executable); }

}  // extern "C"
}  // namespace weft::gpusim
