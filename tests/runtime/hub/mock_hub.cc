#include "tests/runtime/hub/mock_hub.h"

#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <set>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace weft {
namespace {

constexpr size_t kFilesPerPage = 4;

std::string Digest(const std::string& bytes, const EVP_MD* kind) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), &size, kind, nullptr);
  return absl::BytesToHexString({reinterpret_cast<char*>(digest.data()), size});
}

std::string Between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const size_t start = found + before.size();
  return text.substr(start, text.find(after, start) - start);
}

std::string ListingEntry(const std::string& name, const std::string& content) {
  const std::string git_object = absl::StrCat("blob ", content.size()) + '\0' + content;
  const std::string lfs = absl::StrCat(R"(,"lfs":{"oid":")", Digest(content, EVP_sha256()), "\"}");
  return absl::StrCat(R"({"type":"file","path":")", name, R"(","size":)", content.size(),
                      R"(,"oid":")", Digest(git_object, EVP_sha1()), "\"",
                      name.ends_with(".safetensors") ? lfs : "", "}");
}

int BindLoopback(sockaddr_in& address) {
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(descriptor, generic, size) != 0 || getsockname(descriptor, generic, &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "bind");
  }
  return descriptor;
}

}  // namespace

MockHub::MockHub() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  // A port that was bound by number, unlike one that the kernel chose, outlives shutdown().
  const int finder = BindLoopback(address);
  listener_ = BindLoopback(address);
  close(finder);
  listen(listener_, 16);
  url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      Serve(connection);
      close(connection);
    }
  });
}

MockHub::~MockHub() {
  GoDown();
  close(listener_);
}

void MockHub::GoDown() {
  shutdown(listener_, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

std::string MockHub::Publish(Files files) {
  const std::lock_guard lock(mutex_);
  files_ = std::move(files);
  commit_ = Digest(commit_, EVP_sha1());
  return commit_;
}

void MockHub::Tamper(std::string suffix, int times, Change change) {
  const std::lock_guard lock(mutex_);
  rules_.push_back({std::move(suffix), times, std::move(change)});
}

std::vector<MockHub::Request> MockHub::Requests(const std::string& suffix) const {
  const std::lock_guard lock(mutex_);
  std::vector<Request> found = requests_;
  std::erase_if(found, [&](const Request& request) { return !request.target.ends_with(suffix); });
  return found;
}

void MockHub::Serve(int connection) {
  std::string head;
  char byte = 0;
  while (!head.ends_with("\r\n\r\n")) {
    if (read(connection, &byte, 1) != 1) return;
    head += byte;
  }
  const Reply reply = Answer({.target = Between(head, " ", " "),
                              .authorization = Between(head, "Authorization: ", "\r"),
                              .range_start = std::stoll("0" + Between(head, "bytes=", "-"))});
  const std::string bytes =
      absl::StrCat("HTTP/1.1 ", reply.status,
                   " Mock\r\nConnection: close\r\nContent-Length: ", reply.body.size(), "\r\n",
                   reply.headers, "\r\n", reply.body.substr(0, reply.cut_after));
  send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (reply.hang) recv(connection, &byte, 1, 0);
}

MockHub::Reply MockHub::Answer(const Request& request) {
  const std::lock_guard lock(mutex_);
  requests_.push_back(request);
  const std::string line = request.target + "\n";
  const std::string file = absl::StrReplaceAll(
      Between(line, "/acme/tiny/resolve/" + commit_ + "/", "\n"), {{"%20", " "}});

  Reply reply{.status = 401};
  if (line.find("/api/models/acme/tiny/revision/") != std::string::npos) {
    reply = {.body = absl::StrCat(R"({"sha":")", commit_, "\"}")};
  } else if (line.find("/api/models/acme/tiny/tree/" + commit_) != std::string::npos) {
    const std::string path = request.target.substr(0, request.target.find('?')) + "/\n";
    reply = ListingPage(Between(path, commit_ + "/", "\n"),
                        std::stoul("0" + Between(line, "?cursor=", "\n")));
  } else if (files_.contains(file)) {
    reply = {.status = request.range_start > 0 ? 206 : 200,
             .body = files_[file].substr(request.range_start)};
  }
  for (Rule& rule : rules_) {
    if (request.target.ends_with(rule.suffix) && rule.times-- > 0) rule.change(reply);
  }
  return reply;
}

// `folder` is empty, or ends with a slash.
MockHub::Reply MockHub::ListingPage(const std::string& folder, size_t first) const {
  std::set<std::string> entries;
  for (const auto& [name, content] : files_) {
    if (!name.starts_with(folder)) continue;
    const size_t slash = name.find('/', folder.size());
    const bool is_in_subfolder = slash != name.npos && !name.starts_with("..");
    entries.insert(is_in_subfolder
                       ? R"({"type":"directory","path":")" + name.substr(0, slash) + "\"}"
                       : ListingEntry(name, content));
  }
  const size_t end = std::min(first + kFilesPerPage, entries.size());
  Reply reply{.body = "[" +
                      absl::StrJoin(std::next(entries.begin(), first),
                                    std::next(entries.begin(), end), ",") +
                      "]"};
  if (end < entries.size()) {
    reply.headers = absl::StrCat("Link: <", url_, "/upstream?cursor=", end, ">; rel=\"next\"\r\n");
  }
  return reply;
}

}  // namespace weft
