#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

// Preloaded, it makes storage slow: opening a file under $SLOW_FOLDER takes 5 ms more. If several
// opens are waiting at once in a process, it makes the file $SLOW_OVERLAP.
extern "C" __attribute__((visibility("default"))) int open(const char* path, int flags, int mode) {
  static const auto real = reinterpret_cast<decltype(&open)>(::dlsym(RTLD_NEXT, "open"));
  static const char* const folder = std::getenv("SLOW_FOLDER");
  static const char* const overlap = std::getenv("SLOW_OVERLAP");
  static std::atomic<int> waiting = 0;
  if (folder != nullptr && std::string_view(path).starts_with(folder)) {
    if (++waiting > 2 && overlap != nullptr) static_cast<void>(!::symlink(path, overlap));
    ::usleep(5000);
    --waiting;
  }
  return real(path, flags, mode);
}

extern "C" __attribute__((visibility("default"), alias("open"))) int open64(const char* path,
                                                                            int flags, int mode);
