#include "feedline/loader.hpp"

#include <dlpack/dlpack.h>
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <csignal>
#include <fstream>
#include <future>

#include "tests/cpp/support/images.hpp"
#include "tests/cpp/support/loading.hpp"
#include "trainer_client/loader/native_loader.hpp"

namespace feedline::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::vector<int> descendants_running(const std::string& program, const std::string& pid = "self") {
  std::vector<int> found;
  std::error_code gone;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/" + pid + "/task", gone)) {
    std::ifstream children(thread.path() / "children");
    for (std::string child; children >> child;) {
      if (std::filesystem::read_symlink("/proc/" + child + "/exe", gone).filename() == program) {
        found.push_back(std::stoi(child));
      }
      for (const int deeper : descendants_running(program, child)) found.push_back(deeper);
    }
  }
  return found;
}

class CppLoader : public ::testing::Test {
 protected:
  Loader make_loader(int num_workers) const {
    return Loader(source_,
                  {.batch_size = 4, .shuffle = true, .seed = 9, .num_workers = num_workers});
  }

  std::vector<std::string> expected_epoch() const {
    Loader loader = make_loader(0);
    return read_epoch(loader);
  }

  TemporaryFolder folder_;
  std::vector<std::string> paths_ = folder_.write_photos(150);
  sources::ImageList source_{
      paths_,
      count_up(paths_.size()),
      {ops::RandomResizedCrop(48, {.interpolation = ops::Interpolation::kBicubic}),
       ops::RandomHorizontalFlip(), ops::Normalize({0.5}, {0.25})}};
};

TEST_F(CppLoader, AnEpochsBytesDoNotDependOnTheExecutorsOrTheSimdTarget) {
  Loader one = make_loader(1);
  Loader four = make_loader(4);
  const std::vector<std::string> epoch = read_epoch(one);
  EXPECT_EQ(epoch.size(), one.size());
  EXPECT_TRUE(read_epoch(four) == epoch);
  EXPECT_FALSE(read_epoch(one) == epoch) << "the next epoch is another";
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(expected_epoch() == epoch) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_F(CppLoader, KeptBatchesAndTheEpochSurviveTheDeathOfEachHelper) {
  Loader loader = make_loader(2);
  std::vector<Batch> kept;
  for (const char* const program : {"feedline-executor", "feedline-worker", "feedline-broker"}) {
    for (int i = 0; i < 9; ++i) kept.push_back(*loader.next());
    ASSERT_EQ(::kill(descendants_running(program).at(0), SIGKILL), 0);
  }
  while (auto batch = loader.next()) kept.push_back(*batch);
  loader.close();
  EXPECT_THAT(descendants_running("feedline-worker"), ::testing::IsEmpty());

  std::vector<std::string> epoch;
  epoch.reserve(kept.size());
  for (const Batch& batch : kept) epoch.push_back(bytes_of(batch));
  EXPECT_TRUE(epoch == expected_epoch());
}

TEST_F(CppLoader, LoadersOnSeveralThreadsShareOnePool) {
  const auto read = [&] {
    Loader loader = make_loader(1);
    const std::jthread watcher([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && loader.stats().size() + loader.report().size() > 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    std::vector<std::string> epoch = read_epoch(loader);
    EXPECT_EQ(descendants_running("feedline-broker").size(), 1);
    return epoch;
  };
  Loader holder = make_loader(1);
  holder.next();
  auto other = std::async(std::launch::async, read);
  EXPECT_TRUE(read() == expected_epoch());
  EXPECT_TRUE(other.get() == expected_epoch());
}

TEST_F(CppLoader, CloseFromAnotherThreadEndsAWait) {
  Loader loader = make_loader(1);
  loader.next();
  ASSERT_EQ(::kill(descendants_running("feedline-executor").at(0), SIGSTOP), 0);
  auto reader = std::async(std::launch::async, [&] { read_epoch(loader); });
  const auto waited = [&] { return loader.stats().at("feedline_client_wait_seconds_total"); };
  ASSERT_TRUE(eventually([&, before = waited()] { return waited() > before + 0.2; }));
  loader.close();
  EXPECT_THAT([&] { reader.get(); }, ThrowsMessage<Error>(HasSubstr("closed")));
}

TEST_F(CppLoader, AStallIsLoggedWithItsFile) {
  std::optional<int> stopped;
  std::size_t delivered = 0;
  client::NativeLoader loader(
      pipeline::ImageSource(pipeline::Table({pipeline::Listing(paths_, count_up(paths_.size()))}),
                            pipeline::image_and_label({}, pipeline::Layout::kHwc)),
      {.num_workers = 1},
      [&](const std::string& text) {
        if (!stopped) return;
        EXPECT_THAT(text, HasSubstr(paths_.at(delivered)));
        ::kill(*std::exchange(stopped, std::nullopt), SIGCONT);
      },
      std::chrono::milliseconds(500));
  ASSERT_TRUE(loader.next(nullptr));
  stopped = descendants_running("feedline-executor").at(0);
  ASSERT_EQ(::kill(*stopped, SIGSTOP), 0);
  for (delivered = 1; stopped; ++delivered) ASSERT_TRUE(loader.next(nullptr));
}

TEST_F(CppLoader, StateResumesAndSetEpochRestarts) {
  const std::vector<std::string> epoch = expected_epoch();
  Loader first = make_loader(2);
  for (int i = 0; i < 5; ++i) first.next();
  Loader second = make_loader(1);
  second.load_state_dict(first.state_dict());
  EXPECT_TRUE(read_epoch(second) == std::vector(epoch.begin() + 5, epoch.end()));
  first.set_epoch(0);
  EXPECT_TRUE(read_epoch(first) == epoch);
  EXPECT_THROW(first.load_state_dict("{"), std::invalid_argument);
}

TEST_F(CppLoader, ABadFileIsNamedAndTheNextBatchFollows) {
  folder_.write("photos/1.jpg", "");
  Loader loader(source_, {.num_workers = 1});
  loader.next();
  try {
    loader.next();
    FAIL() << "the empty file was loaded";
  } catch (const SampleError& error) {
    EXPECT_EQ(error.index(), 1);
    EXPECT_THAT(error.what(), HasSubstr(paths_[1]));
  }
  EXPECT_EQ(*static_cast<const std::int64_t*>(loader.next()->labels.data()), 2);
}

TEST_F(CppLoader, ADlpackExportOwnsItsMemory) {
  DLManagedTensor* const exported = make_loader(1).next()->images.to_dlpack();
  const DLTensor& tensor = exported->dl_tensor;
  EXPECT_THAT(std::vector(tensor.shape, tensor.shape + tensor.ndim),
              ::testing::ElementsAre(4, 48, 48, 3));
  ASSERT_NE(tensor.strides, nullptr);
  EXPECT_THAT(std::vector(tensor.strides, tensor.strides + tensor.ndim),
              ::testing::ElementsAre(48 * 48 * 3, 48 * 3, 3, 1));
  EXPECT_EQ(tensor.dtype.code, kDLFloat);
  EXPECT_EQ(tensor.dtype.bits, 32);
  EXPECT_EQ(tensor.device.device_type, kDLCPU);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data) % 256, 0);
  EXPECT_TRUE(expected_epoch().front().starts_with(
      std::string_view(static_cast<const char*>(tensor.data), sizeof(float) * 4 * 48 * 48 * 3)));
  exported->deleter(exported);
}

TEST_F(CppLoader, AStateThatCountedTheFilesThatMacosLeavesGoesOnWithThem) {
  const std::filesystem::path own = folder_.path() / "root/class";
  std::filesystem::create_directories(own);
  const std::vector<std::string> files{own / "._a.jpg", own / "a.jpg", own / "b.jpg"};
  for (std::size_t i = 0; i < files.size(); ++i) std::filesystem::copy(paths_[i], files[i]);
  Loader counted(sources::ImageList(files, {0, 0, 0}), {.batch_size = 1, .shuffle = true});
  Loader loader(sources::ImageFolder(own.parent_path()), {.batch_size = 1, .shuffle = true});
  EXPECT_EQ(read_epoch(loader).size(), 2);
  counted.next();
  loader.load_state_dict(counted.state_dict());
  EXPECT_TRUE(read_epoch(loader) == read_epoch(counted));
}

TEST_F(CppLoader, WrongArgumentsAreNamed) {
  using Wrong = std::invalid_argument;
  EXPECT_THAT([&] { Loader(source_, {.batch_size = 0}); },
              ThrowsMessage<Wrong>(HasSubstr("batch_size")));
  EXPECT_THAT([&] { Loader(source_, {.device = "gpu"}); },
              ThrowsMessage<Wrong>(HasSubstr("\"gpu\"")));
  EXPECT_THAT(
      [] {
        ops::RandomCrop(8, {.padding = {1, 2, 3}});
      },
      ThrowsMessage<Wrong>(HasSubstr("(1, 2, 3)")));
  EXPECT_THAT([] { ops::Normalize({0}, {1}, DType::kInt64); },
              ThrowsMessage<Wrong>(HasSubstr("int64")));
  EXPECT_THAT([&] { sources::ImageFolder(folder_.path() / "absent"); },
              ThrowsMessage<std::system_error>(HasSubstr("absent")));
}

TEST_F(CppLoader, AskingForAGpuWhereThereIsNoneIsAClearError) {
  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_THAT([&] { Loader(source_, {.device = "cuda"}); },
              ThrowsMessage<Error>(HasSubstr("leave `device` out")));
}

}  // namespace
}  // namespace feedline::testing
