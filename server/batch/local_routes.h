#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "server/http/call.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft::batch {

// The server's routes with no port in front, so that a batch gets the very replies that a client
// would. One thread uses it. No request may ask for a stream.
class LocalRoutes {
 public:
  LocalRoutes(std::unique_ptr<Generator> generator, const ServiceOptions& options);
  // Ends the requests that are still open.
  ~LocalRoutes();

  void Send(uint64_t key, HttpRequest request);
  // The next reply, with its request's key. Requires that one is open.
  std::pair<uint64_t, HttpReply> Await();
  int open() const { return open_; }

 private:
  class Call;

  std::mutex mutex_;
  std::condition_variable replied_;
  std::deque<std::pair<uint64_t, HttpReply>> replies_;
  int open_ = 0;

  const std::unique_ptr<Security> no_keys_ = Security::Open({}).value();
  Service service_;  // After all that its threads use.
  const HttpRoutes routes_;
};

}  // namespace weft::batch
