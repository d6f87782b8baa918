#include "pipeline/codecs/jpeg_mcu_layout.hpp"

namespace feedline::pipeline {

McuLayout::McuLayout(const jpeg_decompress_struct& jpeg) {
  tables_.reserve(std::size_t{2} * jpeg.comps_in_scan);  // So that none moves.
  std::array<const HuffmanTable*, std::size_t{2} * NUM_HUFF_TBLS> by_number{};
  const auto table = [&](bool is_ac, int number) {
    const HuffmanTable*& built = by_number.at(2 * number + (is_ac ? 1 : 0));
    const JHUFF_TBL* const source =
        is_ac ? jpeg.ac_huff_tbl_ptrs[number] : jpeg.dc_huff_tbl_ptrs[number];
    if (built == nullptr) built = &tables_.emplace_back(*source, is_ac);
    return built;
  };
  for (int block = 0; block < jpeg.blocks_in_MCU; ++block) {
    const int component = jpeg.MCU_membership[block];
    const jpeg_component_info& info = *jpeg.cur_comp_info[component];
    blocks_.push_back({table(false, info.dc_tbl_no), table(true, info.ac_tbl_no), component});
  }
}

}  // namespace feedline::pipeline
