#pragma once

#include <deque>
#include <future>
#include <vector>

#include "actors/system/process_local.hpp"
#include "pipeline/files/local_storage.hpp"
#include "pipeline/files/reading_threads.hpp"

namespace feedline::pipeline {

// Reads image files. While storage is slow, threads read the next ones ahead. While it is quick
// they would cost more than they save, and none is started.
class ReadAhead {
 public:
  struct Request {
    std::filesystem::path path;
    std::optional<FileStamp> known;  // As for read_local_file().
  };

  // Those that read() is likely to be asked for next, in order. It forgets any earlier ones.
  void expect(std::vector<Request> requests);

  // The content lasts until the next call.
  ImageFile read(const Request& request);

 private:
  struct Fetched {
    ImageFile file;
    Scratch memory;
    double seconds = 0;
  };

  struct Expected {
    Request request;
    std::future<Fetched> fetched = {};  // If a thread has it.
  };

  void read_ahead();
  void notice_fork();
  void note_duration(double seconds);

  std::deque<Expected> expected_;
  sys::OwnerProcess owner_process_;  // A fork has none of the threads.
  std::shared_ptr<ReadingThreads> threads_;
  std::vector<Scratch> spare_;
  double usual_seconds_ = 0;
  Scratch memory_;
};

}  // namespace feedline::pipeline
