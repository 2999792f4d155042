#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "io/figures/figure.hpp"

// Colours and text, the same in every format.
namespace lossland::figures {

using Colour = std::array<int, 3>;

// A field's colour scale is cut into this many bands, with a contour line between neighbours.
inline constexpr int kBands = 15;

// A line has one of this many patterns of dashes.
inline constexpr int kLineVariants = 6;

// The maps that Look may name. They are Matplotlib's, and a name that ends in "_r" is reversed.
std::vector<std::string> colour_map_names();
// The colour at a position from 0 to 1.
Colour field_colour(double position, const Look& look);
Colour series_colour(int place);
// "#rrggbb"
std::string hex(const Colour& colour);
// The lengths of a line's dashes and gaps in turn, in units of its width. It is empty for a solid line.
Doubles dashes_of(const Series& series);
// The shape of a series' points: 0 for a circle, 1 for a square, 2 for a triangle and 3 for a diamond.
int shape_of(const Series& series);
// "Adam: test data"
std::string full_name(const Series& series);

std::size_t columns_of(const Figure& figure);
// An entry for each run, each name and an overlay. They carry no points.
std::vector<Series> legend_of(const Figure& figure);

// To `digits` significant digits, with an exponent only for the very large and small: 1200, 0.05, 3e-7.
std::string number(double value, int digits = 3);
// In characters of UTF-8.
std::size_t text_width(std::string_view text);
// At most `width` characters, with the middle left out.
std::string shortened(std::string_view text, std::size_t width);
// Valid UTF-8, with spaces in place of control characters.
std::string printable(std::string_view text);
// Broken at spaces into lines of about `width` characters.
std::vector<std::string> wrapped(std::string_view text, std::size_t width);
// Aligned columns, with each row indented and ending in a newline.
std::string format_table(const std::vector<std::vector<std::string>>& rows);
std::string replaced(std::string_view text, std::string_view from, std::string_view to);
// For HTML and XML, in text and in double-quoted attributes.
std::string markup_escaped(std::string_view text);

}  // namespace lossland::figures
