#include "runtime/checkpoint/safetensors.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <string>
#include <utility>
#include <vector>

#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/support/random.h"

namespace weft {
namespace {

const std::string kHeader = R"({"__metadata__":{"format":"pt"},
  "b":{"dtype":"F16","shape":[2,1],"data_offsets":[4,8]},
  "none":{"dtype":"I32","shape":[0,3],"data_offsets":[4,4]},
  "a":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}   )";

std::string OneTensor(const std::string& shape, const std::string& offsets) {
  return WithHeader(
      R"({"t\n":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
      "12345678");
}

class SafetensorsTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<TensorFile>> Open(const std::string& bytes) {
    folder_.Write("x", bytes);
    return OpenSafetensors(folder_.path() / "x");
  }

  ScratchFolder folder_;
};

TEST_F(SafetensorsTest, ReadsATensorsBytes) {
  const auto file = Open(WithHeader(kHeader, "aaaawxyz"));
  ASSERT_TRUE(file.ok()) << file.status();
  ASSERT_EQ((*file)->tensors().size(), 3);
  const StoredTensor& last = (*file)->tensors().back();
  EXPECT_EQ(last.name, "b");
  EXPECT_EQ(last.float_type(), DType::kF16);
  EXPECT_EQ(last.shape, (std::vector<int64_t>{2, 1}));
  std::string text(2, ' ');
  ASSERT_TRUE((*file)->Read(last, 1, std::as_writable_bytes(std::span(text))).ok());
  EXPECT_EQ(text, "xy");

  folder_.Write("x", "shrunk");
  EXPECT_TRUE(absl::IsDataLoss((*file)->Read(last, 1, std::as_writable_bytes(std::span(text)))));
}

TEST_F(SafetensorsTest, NamesWhatIsWrongInOneShortLine) {
  const std::string nested = std::string(20000, '[') + std::string(20000, ']');
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "truncated"},
      {"1234", "truncated"},
      {WithHeader(kHeader, "").substr(0, 40), "truncated"},
      {WithHeader(kHeader, "1234567"), "truncated: it holds 7 bytes of tensors"},
      {WithHeader(kHeader, "123456789"), "too long"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"},
      {"<!DOCTYPE html><html>", "not a safetensors file"},
      {std::string(16, '\xFF'), "not a safetensors file"},
      {WithHeader("", ""), "not valid JSON"},
      {WithHeader("{\"a\xFF\n", ""), "not valid UTF-8"},
      {WithHeader("{\"" + std::string(5000, 'a'), ""), "not valid JSON"},
      {WithHeader("[]", ""), "JSON object"},
      {WithHeader(R"({"t":1})", ""), "t is 1; it must be an object"},
      {WithHeader(R"({"t":null})", ""), "t.dtype is missing"},
      {WithHeader(R"({"t":{"dtype":4}})", ""), "t.dtype is 4"},
      {OneTensor(nested, "[0,8]"), "nested more than"},
      {OneTensor("[2.5]", "[0,8]"), "t\\n.shape[0] is 2.5"},
      {OneTensor("[3]", "[0,8]"), "does not describe the tensor's 8 bytes"},
      {OneTensor("[-1,-2]", "[0,8]"), "does not describe"},
      {OneTensor("[4294967296,4294967296]", "[0,0]"), "does not describe"},
      {OneTensor("[2]", "[8,0]"), "a start and an end"},
      {OneTensor("[2]", "[-4,4]"), "a start and an end"},
      {OneTensor("[2]", "[0]"), "a start and an end"},
      {OneTensor("[2]", "[0,18446744073709551615]"), "data_offsets[1] is 18446744073709551615"},
      {OneTensor("[1]", "[4,8]"), "does not start where"},
      {OneTensor("[1099511627776]", "[0,4398046511104]"), "truncated"},
  };
  for (const auto& [bytes, cause] : cases) {
    const std::string message(Open(bytes).status().message());
    EXPECT_TRUE(message.starts_with((folder_.path() / "x").string())) << message;
    EXPECT_NE(message.find(cause), std::string::npos) << cause << " in " << message;
    EXPECT_EQ(message.find('\n'), std::string::npos) << message;
    EXPECT_LT(message.size(), 500) << cause;
  }
}

TEST_F(SafetensorsTest, DoesNotWaitOnAPipe) {
  ASSERT_EQ(mkfifo((folder_.path() / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(absl::IsInvalidArgument(OpenSafetensors(folder_.path() / "pipe").status()));
}

TEST(SafetensorsHeaderTest, NoMutationPutsATensorOutsideTheFile) {
  const std::string alphabet = "0123456789-,[]{}\"e. ";
  Random random(1);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string header = kHeader;
    header.replace(random.Below(static_cast<int>(header.size())), random.Below(2), 1,
                   alphabet[random.Below(static_cast<int>(alphabet.size()))]);
    const auto tensors = ParseSafetensorsHeader(header, 8, "header");
    if (!tensors.ok()) continue;
    ++accepted;
    for (const StoredTensor& tensor : *tensors)
      ASSERT_LE(tensor.offset + tensor.bytes, 8) << header;
  }
  EXPECT_GT(accepted, 0);
}

// As long as that of one file with 48 layers of 128 GPTQ experts.
TEST(SafetensorsFileTest, TakesAHeaderOfTenMegabytes) {
  const ScratchFolder folder;
  folder.Write("a", WithHeader("{}" + std::string(size_t{10} << 20, ' '), ""));
  EXPECT_TRUE(OpenSafetensors(folder.path() / "a").ok());
}

}  // namespace
}  // namespace weft
