#pragma once

#include "pipeline/codecs/libjpeg.hpp"

// This declares the stages of libjpeg's decoder. That is no public interface, so with any release
// but those that feedline was written for, libjpeg decodes everything itself.
#if LIBJPEG_TURBO_VERSION_NUMBER / 1000 == 2001 && __has_include(<jpegint.h>)
#include <jpegint.h>
#define FEEDLINE_KNOWS_JPEGINT true
#else
#define FEEDLINE_KNOWS_JPEGINT false
#endif

namespace feedline::pipeline {

// libjpeg passes over the rest of the scan's MCUs and leaves their blocks as they are. In a
// progressive file it reads again from the next scan.
inline void stop_reading_scan([[maybe_unused]] jpeg_decompress_struct& jpeg) {
#if FEEDLINE_KNOWS_JPEGINT
  jpeg.entropy->decode_mcu = [](j_decompress_ptr, JBLOCKROW*) -> boolean { return TRUE; };
#endif
}

}  // namespace feedline::pipeline
