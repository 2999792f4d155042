#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/figures/animation.hpp"
#include "io/figures/gnuplot_panel.hpp"
#include "io/figures/render.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

constexpr double kSheetWidth = 1100;
constexpr std::size_t kLongestLegendName = 50;
constexpr double kSwatch = 20;
// In hundredths of a second.
constexpr int kFrameDelay = 10;
// The last picture of an animation is repeated, so that it can be read.
constexpr int kLastFrames = 8;

// A figure on the sheet: its title, then its panels in rows, its legend and its notes.
struct Block {
  const Figure* figure = nullptr;
  std::vector<Frame> frames;
  std::vector<Series> legend;
  std::vector<std::string> title;
  std::vector<std::string> notes;
  Box box;
  Box cell;
  std::size_t columns = 1;
  double title_height = 0;
  double legend_top = 0;
  std::size_t legend_rows = 0;
  // Of each legend entry, from the legend's top left corner.
  std::vector<Box> entries;
};

std::size_t rows_for(std::size_t items, std::size_t columns) { return (items + columns - 1) / columns; }

// In centred rows. gnuplot's own key takes a different room in each format.
void lay_out_legend(Block& block) {
  double right = 0;
  const auto end_row = [&] {
    for (Box& entry : block.entries) {
      if (entry.top == kLineHeight * block.legend_rows) entry.left += (block.box.width - right) / 2;
    }
    right = 0;
    ++block.legend_rows;
  };
  for (Series& entry : block.legend) {
    const auto room = static_cast<std::size_t>(std::max((block.box.width - kSwatch) / kCharacterWidth, 8.0));
    entry.name = shortened(entry.name, std::min(kLongestLegendName, room));
    const auto wide_letters = std::ranges::count_if(
        entry.name, [](char c) { return c == 'm' || c == 'w' || (c >= 'A' && c <= 'Z'); });
    const double width = kCharacterWidth * (text_width(entry.name) + 0.6 * wide_letters) + kSwatch + 14;
    if (right > 0 && right + width > block.box.width) end_row();
    block.entries.push_back({right + 5, kLineHeight * block.legend_rows});
    right += width;
  }
  if (right > 0) end_row();
}

Block measure(const Figure& figure, bool titled, bool counts_steps = false) {
  Block block{.figure = &figure, .frames = fit_frames(figure), .legend = legend_of(figure)};
  const std::size_t panels = figure.panels.size();
  for (std::size_t i = 0; i < panels; ++i) {
    const Box size = panel_size(figure.panels[i], block.frames[i]);
    block.cell = {0, 0, std::max(block.cell.width, size.width), std::max(block.cell.height, size.height)};
  }
  block.columns = columns_of(figure);
  const auto rows = static_cast<double>(rows_for(panels, block.columns));
  const Look& look = figure.look;
  const double per_inch = 720 / look.font_size;
  block.box.width = look.width > 0 ? look.width * per_inch : block.cell.width * block.columns * per_inch / 72;
  // Labels keep their size, so only the rest of a panel follows its width. Bars need a line each.
  const double zoom = block.box.width / block.columns / block.cell.width;
  block.cell.width *= zoom;
  if (figure.panels.empty() || figure.panels[0].y.categories.empty())
    block.cell.height = 50 + (block.cell.height - 50) * zoom;

  const auto lines_of = [&](const std::string& text, double character) {
    return wrapped(text, static_cast<std::size_t>(std::max((block.box.width - 20) / character, 8.0)));
  };
  if (titled) block.title = lines_of(figure.title, 6.2);
  if (counts_steps) block.title.emplace_back();
  block.title_height = !block.title.empty() ? 10 + 14.0 * block.title.size() : 0;
  lay_out_legend(block);
  for (const std::string& note : figure.notes)
    std::ranges::copy(lines_of(note, 4.7), std::back_inserter(block.notes));
  const double around = block.title_height + kLineHeight * (block.legend_rows + block.notes.size()) + 6;
  if (look.height > 0) block.cell.height = (look.height * per_inch - around) / rows;
  block.legend_top = block.title_height + block.cell.height * rows;
  block.box.height = around + block.cell.height * rows;
  return block;
}

// Puts each block into the first row that has room, and returns the size of the whole.
Box fill_rows(std::vector<Block>& blocks, double limit) {
  std::vector<Box> rows;
  std::vector<std::size_t> places;
  for (Block& block : blocks) {
    std::size_t place = 0;
    while (place < rows.size() && rows[place].width + block.box.width > limit + 1e-6) ++place;
    if (place == rows.size()) rows.emplace_back();
    Box& row = rows[place];
    block.box.left = row.width;
    row.width += block.box.width;
    row.height = std::max(row.height, block.box.height);
    places.push_back(place);
  }
  Box sheet;
  for (Box& row : rows) {
    row.top = sheet.height;
    sheet.width = std::max(sheet.width, std::ceil(row.width));
    sheet.height += std::ceil(row.height);
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i].box.top = rows[places[i]].top;
  return sheet;
}

// Three panels wide, or two where that leaves much less of the sheet empty.
Box arrange(std::vector<Block>& blocks) {
  if (blocks.size() == 1) return blocks[0].box;
  const Box wide = fill_rows(blocks, kSheetWidth);
  const Box narrow = fill_rows(blocks, kSheetWidth * 2 / 3);
  return narrow.width * narrow.height < 0.85 * wide.width * wide.height ? narrow
                                                                        : fill_rows(blocks, kSheetWidth);
}

// The factors give each format the same text, line and point sizes relative to the sheet.
std::string terminal(Picture format, const Box& sheet, const Look& look) {
  constexpr std::string_view kCommon = "noenhanced font 'Helvetica,10' background 'white' rounded";
  const double points = look.font_size / 10;
  // An SVG file has 96 pixels to the inch. Without a given size, it fills the room that it is shown in.
  const double svg_zoom = look.width > 0 ? points * 96 / 72 : 1;
  switch (format) {
    case Picture::png: {
      // Cairo's images end at 32767 pixels.
      const double dots_per_inch = look.width > 0 ? 300 : 180;
      const double zoom = std::min(points * dots_per_inch / 72, 30000 / std::max(sheet.width, sheet.height));
      return fmt::format(
          "set terminal pngcairo {} size {:.0f},{:.0f} fontscale {} linewidth {} dashlength {}\npoint = {}\n",
          kCommon, sheet.width * zoom, sheet.height * zoom, 0.75 * zoom, zoom, zoom, 0.7 * zoom);
    }
    case Picture::gif: {
      const double zoom = 2 * points;
      return fmt::format(
          "set terminal gif animate delay {} loop 0 {} size {:.0f},{:.0f} fontscale {} linewidth {}\npoint = "
          "{}\n",
          kFrameDelay, kCommon, sheet.width * zoom, sheet.height * zoom, 0.75 * zoom, zoom, zoom);
    }
    case Picture::svg:
      return fmt::format(
          "set terminal svg {0} size {1:.5g},{2:.5g} {3} fontscale {4} linewidth {4}\npoint = {5}\n", kCommon,
          sheet.width * svg_zoom, sheet.height * svg_zoom, look.width > 0 ? "fixed" : "dynamic", svg_zoom,
          0.7 * svg_zoom);
    default:
      return fmt::format(
          "set terminal pdfcairo {0} size {1}in,{2}in fontscale {3} linewidth {4} dashlength {4}\npoint = "
          "{5}\n",
          kCommon, sheet.width * points / 72, sheet.height * points / 72, 0.75 * points, 2 * points,
          0.8 * points);
  }
}

// An empty plot that carries the title, the legend and the notes.
std::string surroundings(const Block& block, const Box& sheet) {
  const auto at = [&](double x, double y) {
    return fmt::format("{},{}", (block.box.left + x) / sheet.width, 1 - (block.box.top + y) / sheet.height);
  };
  std::string script =
      "reset\nunset border\nunset tics\nunset key\nset lmargin at screen 0\nset rmargin at screen 1\n"
      "set bmargin at screen 0\nset tmargin at screen 1\n";
  for (std::size_t i = 0; i < block.title.size(); ++i) {
    script += fmt::format("set label {} at screen {} center font 'Helvetica Bold,11'\n",
                          gnuplot_string(block.title[i]), at(block.box.width / 2, 16 + 14.0 * i));
  }
  double y = block.legend_top + kLineHeight * (block.legend_rows + 0.6);
  for (const std::string& line : block.notes) {
    script += fmt::format("set label {} at screen {} font ',9' textcolor '#8a3b00'\n", gnuplot_string(line),
                          at(10, y));
    y += kLineHeight;
  }
  std::string plots = "plot [0:1][0:1] 2";
  for (std::size_t i = 0; i < block.legend.size(); ++i) {
    Series entry = block.legend[i];
    const double left = block.entries[i].left;
    const double middle = block.legend_top + block.entries[i].top + kLineHeight / 2;
    script += fmt::format("set label {} at screen {}\n", gnuplot_string(entry.name),
                          at(left + kSwatch + 4, middle));
    std::string rows = at(left, middle) + "\n" + at(left + kSwatch, middle);
    if (entry.mark == Mark::points) {
      rows = at(left + kSwatch / 2, middle);
    } else if (entry.mark == Mark::band || entry.mark == Mark::vertical_band) {
      rows = fmt::format("{}\n{}\n{}\n{}", at(left, middle - 4), at(left + kSwatch, middle - 4),
                         at(left + kSwatch, middle + 4), at(left, middle + 4));
    } else {
      entry.mark = Mark::line;
    }
    script += fmt::format("$key{} << END\n{}\nEND\n", i, replaced(rows, ",", " "));
    plots += fmt::format(", $key{} with {}", i, series_style(entry));
  }
  return script + plots + "\n";
}

std::string multiplot(const std::vector<Block>& blocks, const Box& sheet) {
  std::string script = "set multiplot\n";
  for (const Block& block : blocks) {
    for (std::size_t i = 0; i < block.frames.size(); ++i) {
      const std::size_t row = i / block.columns;
      Box box = block.cell;
      box.left = block.box.left + box.width * (i % block.columns);
      box.top = block.box.top + block.title_height + box.height * row;
      script +=
          "reset\n" + panel_script(block.figure->panels[i], block.frames[i], block.figure->look, box, sheet);
    }
    script += surroundings(block, sheet);
  }
  return script + "unset multiplot\n";
}

// Every picture keeps the scales and the legend of the whole. A line below the title counts the steps.
std::string animation_script(const Figure& figure) {
  Block block = measure(figure, figure.look.shows_title, true);
  std::string script = terminal(Picture::gif, block.box, figure.look), picture;
  for (const double step : moments_of(figure)) {
    const Figure so_far = at_moment(figure, step);
    block.figure = &so_far;
    block.title.back() = fmt::format("step {}", step);
    picture = multiplot({block}, block.box);
    script += picture;
  }
  for (int i = 1; i < kLastFrames; ++i) script += picture;
  return script + "unset output\n";
}

}  // namespace

std::string gnuplot_script(std::span<const Figure> figures, Picture format) {
  std::string script = "set encoding utf8\n";
  if (format == Picture::gif) return script + animation_script(figures[0]);
  std::vector<Block> blocks;
  for (const Figure& figure : figures)
    blocks.push_back(measure(figure, figures.size() > 1 || figure.look.shows_title));
  const Box sheet = arrange(blocks);
  script += terminal(format, sheet, figures[0].look) + multiplot(blocks, sheet);
  // gnuplot escapes every other ampersand in SVG, but passes these on as character references.
  return format == Picture::svg ? replaced(script, "&#x", "&#x26;#x") : script;
}

}  // namespace lossland::figures
