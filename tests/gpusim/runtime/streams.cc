#include "tests/gpusim/runtime/streams.h"

#include <utility>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

Mark EndOf(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + stream->queue.size()};
}

[[noreturn]] void Invalidate(Capture& capture, const char* what) {
  capture.invalidated = true;
  Fail(FaultKind::kCapture, "%s while a graph is being captured", what);
}

}  // namespace

void Mark::Reach() const {
  while (stream->done < position) {
    const Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    ++stream->done;
    try {
      work();
    } catch (const Endless&) {
      --stream->done;
      stream->queue.emplace_front([] { throw Endless(); });
      throw;
    }
  }
}

Streams::Streams() { streams_[nullptr] = std::make_shared<Stream>(); }

const std::shared_ptr<Stream>& Streams::Find(cudaStream_t handle) {
  const auto found = streams_.find(handle);
  if (found == streams_.end()) throw Refusal{cudaErrorInvalidResourceHandle};
  return found->second;
}

cudaStream_t Streams::Create(bool blocking) {
  const auto stream = std::make_shared<Stream>();
  stream->blocking = blocking;
  return streams_.emplace(reinterpret_cast<cudaStream_t>(stream.get()), stream).first->first;
}

void Streams::Destroy(cudaStream_t handle) {
  if (handle == nullptr) throw Refusal{cudaErrorInvalidResourceHandle};
  const Mark end = EndOf(Find(handle));
  streams_.erase(handle);
  end.Reach();
}

void Streams::OrderWithDefaultStream(const std::shared_ptr<Stream>& stream) {
  const bool is_default = stream == Find(nullptr);
  for (const auto& [handle, other] : streams_) {
    const bool ordered = is_default ? other->blocking : stream->blocking && handle == nullptr;
    if (!ordered || other == stream) continue;
    if (other->capture) Invalidate(*other->capture, "the default stream is used");
    if (!other->queue.empty()) stream->queue.emplace_back([end = EndOf(other)] { end.Reach(); });
  }
}

void Streams::Enqueue(cudaStream_t handle, Work work) {
  const std::shared_ptr<Stream>& stream = Find(handle);
  if (stream->capture) {
    if (stream->capture->invalidated) throw Refusal{cudaErrorStreamCaptureInvalidated};
    stream->capture->graph.push_back(std::move(work));
    return;
  }
  OrderWithDefaultStream(stream);
  stream->queue.push_back(std::move(work));
}

void Streams::Record(Event& event, cudaStream_t handle, const std::function<Instant()>& clock) {
  event.capture = Find(handle)->capture;
  if (event.capture) return;
  event.time = std::make_shared<Instant>();
  Enqueue(handle, [time = event.time, clock] { *time = clock(); });
  event.mark = EndOf(Find(handle));
}

void Streams::Await(cudaStream_t handle, const Event& event) {
  // A graph is one stream's work here.
  if (event.capture) throw Refusal{cudaErrorNotSupported};
  if (!event.mark) return;
  ForbidInCapture(handle, "a stream waits for an event from outside the graph");
  Enqueue(handle, [mark = *event.mark] { mark.Reach(); });
}

void Streams::Synchronize(cudaStream_t handle) {
  ForbidInCapture(handle, "a stream is synchronized");
  if (handle == nullptr) OrderWithDefaultStream(Find(handle));
  EndOf(Find(handle)).Reach();
}

void Streams::Synchronize(const Event& event) {
  if (event.capture) Invalidate(*event.capture, "the host waits for an event that was recorded");
  if (event.mark) event.mark->Reach();
}

void Streams::SynchronizeAll() {
  for (const auto& [handle, stream] : streams_) EndOf(stream).Reach();
}

void Streams::DropWork() {
  for (const auto& [handle, stream] : streams_) {
    stream->done += stream->queue.size();
    stream->queue.clear();
    stream->capture = nullptr;
  }
}

void Streams::BeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  if (handle == nullptr) Fail(FaultKind::kCapture, "the default stream cannot be captured");
  ForbidInCapture(handle, "a capture begins");
  Find(handle)->capture = std::make_shared<Capture>(Capture{mode, std::this_thread::get_id()});
}

Graph Streams::EndCapture(cudaStream_t handle) {
  const std::shared_ptr<Capture> capture = Find(handle)->capture;
  if (!capture) throw Refusal{cudaErrorIllegalState};
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id()) {
    Invalidate(*capture, "another thread ends the capture");
  }
  Find(handle)->capture = nullptr;
  if (capture->invalidated) throw Refusal{cudaErrorStreamCaptureInvalidated};
  return std::move(capture->graph);
}

void Streams::ForbidInCapture(cudaStream_t handle, const char* what) {
  if (Capture* capture = Find(handle)->capture.get()) Invalidate(*capture, what);
}

void Streams::ForbidNearCapture(const char* what) {
  for (const auto& [handle, stream] : streams_) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        capture->thread == std::this_thread::get_id()) {
      Invalidate(*capture, what);
    }
  }
}

}  // namespace weft::gpusim
