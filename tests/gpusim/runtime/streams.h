// Streams, events and graph capture. Work runs as late as it may, when something waits for it, so
// that a missing synchronization gives a wrong result.
#pragma once

#include <driver_types.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace weft::gpusim {

// Thrown for an error that a GPU's runtime would also return, and that is no fault.
struct Refusal {
  cudaError_t error;
};

// Thrown by work that never ends. It stays at the head of its stream.
struct Endless {};

using Instant = std::chrono::steady_clock::time_point;
using Work = std::function<void()>;
using Graph = std::vector<Work>;  // In the order of capture.

struct Capture {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  Graph graph;
  bool invalidated = false;
};

struct Stream {
  bool blocking = true;  // Ordered with the default stream.
  std::deque<Work> queue;
  uint64_t done = 0;
  std::shared_ptr<Capture> capture;
};

// A point in a stream: after this much of its work.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  void Reach() const;
};

struct Event {
  bool timed = true;
  std::optional<Mark> mark;
  std::shared_ptr<Instant> time;
  std::shared_ptr<Capture> capture;  // If it was last recorded in one.
};

class Streams {
 public:
  Streams();

  cudaStream_t Create(bool blocking);
  void Destroy(cudaStream_t handle);

  void Enqueue(cudaStream_t handle, Work work);
  void Record(Event& event, cudaStream_t handle, const std::function<Instant()>& clock);
  void Await(cudaStream_t handle, const Event& event);

  void Synchronize(cudaStream_t handle);
  static void Synchronize(const Event& event);
  void SynchronizeAll();
  void DropWork();

  void BeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode);
  Graph EndCapture(cudaStream_t handle);
  // Faults if the stream is being captured.
  void ForbidInCapture(cudaStream_t handle, const char* what);
  // Faults if any capture's mode forbids this thread a call that may synchronize.
  void ForbidNearCapture(const char* what);

 private:
  const std::shared_ptr<Stream>& Find(cudaStream_t handle);
  void OrderWithDefaultStream(const std::shared_ptr<Stream>& stream);

  std::map<cudaStream_t, std::shared_ptr<Stream>> streams_;
};

}  // namespace weft::gpusim
