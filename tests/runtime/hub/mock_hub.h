#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace weft {

// A hub on a loopback port with one model, "acme/tiny". It serves one connection at a time.
class MockHub {
 public:
  struct Request {
    std::string target;
    std::string authorization;
    int64_t range_start = 0;
  };
  struct Reply {
    int status = 200;
    std::string headers;  // Each ends with CRLF.
    std::string body;
    size_t cut_after = std::string::npos;  // The rest of the body is announced but never sent.
    bool hang = false;                     // Stays connected until the client leaves.
  };
  using Files = std::map<std::string, std::string>;
  using Change = std::function<void(Reply&)>;

  MockHub();
  ~MockHub();

  // Makes `files` a new commit, which every revision then names.
  std::string Publish(Files files);

  // Changes the replies to the next `times` requests whose target ends with `suffix`.
  void Tamper(std::string suffix, int times, Change change);

  // Refuses connections from now on, and keeps the port so that nothing else can take it.
  void GoDown();

  std::vector<Request> Requests(const std::string& suffix = "") const;
  const std::string& url() const { return url_; }

 private:
  struct Rule {
    std::string suffix;
    int times;
    Change change;
  };

  void Serve(int connection);
  Reply Answer(const Request& request);
  Reply ListingPage(const std::string& folder, size_t first) const;

  int listener_;
  std::string url_;
  mutable std::mutex mutex_;
  Files files_;
  std::string commit_;
  std::vector<Rule> rules_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace weft
