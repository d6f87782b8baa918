#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "pipeline/codecs/decoder.hpp"
#include "pipeline/codecs/jpeg_block_stage.hpp"
#include "pipeline/codecs/libjpeg_stages.hpp"

namespace feedline::pipeline {
namespace {

// libjpeg expects this not to return. Linux's C libraries carry unwind tables, so it may throw.
[[noreturn]] void fail(j_common_ptr state) {
  if (state->err->msg_code == JWRN_JPEG_EOF) throw_truncated();
  std::array<char, JMSG_LENGTH_MAX> text{};
  state->err->format_message(state, text.data());
  throw_corrupt("JPEG", text.data());
}

// After these warnings libjpeg would go on with invented pixels. The others (stray bytes between
// segments, odd version numbers) are common in real collections and harm nothing.
void on_message(j_common_ptr state, int level) {
  constexpr std::array kDamage{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC,
                               JWRN_ARITH_BAD_CODE};
  if (level < 0 && std::ranges::count(kDamage, state->err->msg_code) != 0) fail(state);
}

// libjpeg calls it before each row of MCUs in each scan.
struct ScanMonitor : jpeg_progress_mgr {
  // Real files have about ten scans. Each one costs a pass over the image and may take only a few
  // bytes.
  static constexpr int kMaxScans = 500;

  // Chroma is interpolated from the next row, which may be smoothed with the two after it.
  static constexpr JDIMENSION kSpareRows = 3;

  ScanMonitor() : jpeg_progress_mgr{} {
    progress_monitor = [](j_common_ptr state) {
      static_cast<const ScanMonitor*>(state->progress)
          ->check(*reinterpret_cast<j_decompress_ptr>(state));
    };
  }

  void check(jpeg_decompress_struct& jpeg) const {
    if (jpeg.input_scan_number > kMaxScans) {
      throw std::runtime_error("it is a JPEG of more than 500 scans, which is the limit");
    }
    // Past the last row, libjpeg is between scans.
    if (jpeg.progressive_mode != FALSE && jpeg.input_iMCU_row < jpeg.total_iMCU_rows &&
        jpeg.input_iMCU_row > last_wanted_line / (DCTSIZE * jpeg.max_v_samp_factor) + kSpareRows) {
      stop_reading_scan(jpeg);
    }
  }

  JDIMENSION last_wanted_line = JPEG_MAX_DIMENSION;
};

// In place. Pillow takes all CMYK in a JPEG to be inverted, as Adobe writes it.
void cmyk_to_rgb(std::uint8_t* row, std::size_t pixels) {
  for (std::size_t x = 0; x < pixels; ++x) {
    const unsigned white = row[4 * x + 3];
    for (std::size_t c = 0; c < kChannels; ++c) {
      row[kChannels * x + c] = white - ((255U - row[4 * x + c]) * white + 127) / 255;
    }
  }
}

struct Decompressor : jpeg_decompress_struct {
  Decompressor() : jpeg_decompress_struct{} {
    err = jpeg_std_error(&errors);
    errors.error_exit = fail;
    errors.emit_message = on_message;
    jpeg_create_decompress(this);
    progress = &monitor;
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(this); }

  jpeg_error_mgr errors{};
  ScanMonitor monitor;
};

class JpegDecoder : public Decoder {
 public:
  JpegDecoder(Bytes file, Indexing indexing) : indexing_(std::move(indexing)) {
    jpeg_mem_src(&jpeg_, file.data(), file.size());
    jpeg_read_header(&jpeg_, TRUE);
  }

  Size size() const override {
    return {static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)};
  }

  void decode(Rect window, Scratch& scratch, const StripSink& sink) override {
    // Decoding stops at the window's last row, and whether a file is truncated must not depend on
    // the crop. The end marker cannot occur inside compressed data.
    const std::string_view rest(reinterpret_cast<const char*>(jpeg_.src->next_input_byte),
                                jpeg_.src->bytes_in_buffer);
    if (rest.rfind("\xff\xd9") == std::string_view::npos) throw_truncated();

    const bool cmyk = jpeg_.num_components == 4;
    jpeg_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_.monitor.last_wanted_line = window.y.end - 1;
    jpeg_start_decompress(&jpeg_);
    const int left = narrow_to(window.x);
    const std::size_t stride = std::size_t{jpeg_.output_width} * jpeg_.output_components;
    const Span decoded{left, left + static_cast<int>(jpeg_.output_width)};
    const bool has_stage = BlockStage::is_available() && BlockStage::can_read(jpeg_);
    std::uint8_t* const strip = scratch.reserve(
        stride * kStripRows + (has_stage ? BlockStage::buffer_bytes(jpeg_, decoded) : 0));
    std::array<JSAMPROW, kStripRows> rows{};
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = strip + i * stride;

    std::optional<BlockStage> stage;
    if (has_stage) stage.emplace(jpeg_, decoded, indexing_, strip + stride * kStripRows);
    if (window.y.begin > 0) jpeg_skip_scanlines(&jpeg_, window.y.begin);
    for (int y = window.y.begin; y < window.y.end; y += kStripRows) {
      const JDIMENSION count = std::min(kStripRows, window.y.end - y);
      for (JDIMENSION got = 0; got < count;) {
        const JDIMENSION more = jpeg_read_scanlines(&jpeg_, &rows[got], count - got);
        if (more == 0) throw_truncated();
        got += more;
      }
      for (JDIMENSION i = 0; cmyk && i < count; ++i) cmyk_to_rgb(rows[i], jpeg_.output_width);
      sink({strip + row_bytes(window.x.begin - left), stride, static_cast<int>(count)});
    }
    if (stage) stage->finish_index();
  }

 private:
  // Returns the first column that will be decoded. Subsampled chroma is interpolated from its
  // neighbours, and by another rule in rows of under three samples, so it gets a margin. So does a
  // progressive file, whose blocks are smoothed with two neighbours a side if it lacks its last
  // scans.
  int narrow_to(Span columns) {
    const int factor = jpeg_.max_h_samp_factor;
    const int margin =
        factor * ((factor > 1 ? 3 : 0) + (jpeg_.progressive_mode != FALSE ? 2 * DCTSIZE : 0));
    JDIMENSION left = std::max(columns.begin - margin, 0);
    JDIMENSION width = std::min(columns.end + margin, size().width) - left;
    jpeg_crop_scanline(&jpeg_, &left, &width);
    return static_cast<int>(left);
  }

  Decompressor jpeg_;
  Indexing indexing_;
};

// Releases of libjpeg-turbo differ in how they upsample the rarer kinds of chroma.
bool has_usual_sampling(const jpeg_decompress_struct& jpeg) {
  const std::span components(jpeg.comp_info, jpeg.num_components);
  const auto is_single = [](const jpeg_component_info& component) {
    return component.h_samp_factor == 1 && component.v_samp_factor == 1;
  };
  return components[0].h_samp_factor <= 2 &&
         components[0].v_samp_factor <= components[0].h_samp_factor &&
         std::ranges::all_of(components.subspan(1), is_single);
}

// To the end of its end marker, or 0 unless only restart markers, in their order, come before that.
std::size_t scan_length(std::string_view scan) {
  int restarts = 0;
  for (std::size_t at = 0; (at = scan.find('\xff', at)) != std::string_view::npos; at += 2) {
    if (at + 1 == scan.size()) break;
    const auto marker = static_cast<std::uint8_t>(scan[at + 1]);
    if (marker != 0 && marker != JPEG_RST0 + restarts++ % 8) return marker == JPEG_EOI ? at + 2 : 0;
  }
  return 0;
}

}  // namespace

std::unique_ptr<Decoder> open_jpeg(Bytes file, Indexing indexing) {
  return std::make_unique<JpegDecoder>(file, std::move(indexing));
}

std::size_t plain_jpeg_length(Bytes file, Size size, int channels) try {
  Decompressor jpeg;
  jpeg.errors.emit_message = [](j_common_ptr state, int level) {
    if (level < 0) fail(state);
  };
  jpeg_mem_src(&jpeg, file.data(), file.size());
  jpeg_read_header(&jpeg, TRUE);
  if (Size{static_cast<int>(jpeg.image_width), static_cast<int>(jpeg.image_height)} != size ||
      jpeg.jpeg_color_space != (channels == 1 ? JCS_GRAYSCALE : JCS_YCbCr) ||
      !BlockStage::can_read(jpeg) || !has_usual_sampling(jpeg)) {
    return 0;
  }
  jpeg_start_decompress(&jpeg);  // It checks the tables.
  const std::size_t rest = jpeg.src->bytes_in_buffer;
  const std::size_t scan =
      scan_length({reinterpret_cast<const char*>(jpeg.src->next_input_byte), rest});
  return scan == 0 ? 0 : file.size() - rest + scan;
} catch (const std::runtime_error&) {
  return 0;
}

}  // namespace feedline::pipeline
