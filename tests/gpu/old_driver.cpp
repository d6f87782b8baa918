// A stand-in for an NVIDIA driver that is too old for any CUDA runtime that feedline builds with.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" __attribute__((visibility("default"))) int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}
