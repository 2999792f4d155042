#include <fmt/core.h>

#include "io/figures/page/assets.hpp"
#include "io/figures/page/page_data.hpp"
#include "io/figures/render.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

std::string element(std::string_view tag, std::string_view text, std::string_view style = "") {
  if (text.empty() && tag != "td" && tag != "th") return "";
  return fmt::format("<{0}{1}>{2}</{0}>\n", tag, style.empty() ? "" : fmt::format(" class=\"{}\"", style),
                     markup_escaped(text));
}

std::string elements(std::string_view tag, std::span<const std::string> texts, std::string_view style = "") {
  std::string html;
  for (const std::string& text : texts) html += element(tag, text, style);
  return html;
}

std::string table(const Table& table) {
  if (table.rows.empty()) return "";
  std::string html = "<div class=\"table\"><table>\n";
  if (!table.heading.empty()) html += "<thead><tr>" + elements("th", table.heading) + "</tr></thead>\n";
  for (const std::vector<std::string>& row : table.rows) {
    html += "<tr>" + element("th", row.front()) + elements("td", std::span(row).subspan(1)) + "</tr>\n";
  }
  return html + "</table></div>\n";
}

// What a legend entry shows beside its name, as the content of a 28 x 12 SVG picture.
std::string swatch(const Series& entry) {
  constexpr std::array kShapes{R"(<circle cx="14" cy="6" r="4.5"/>)", R"(<path d="M10 2h8v8h-8z"/>)",
                               R"(<path d="M14 1l5.5 10h-11z"/>)", R"(<path d="M14 0l6 6-6 6-6-6z"/>)"};
  if (entry.mark == Mark::points) return kShapes[shape_of(entry)];
  if (entry.mark == Mark::band || entry.mark == Mark::vertical_band || entry.mark == Mark::bars)
    return fmt::format(R"(<path d="M0 1h28v10h-28z" opacity="{}"/>)", entry.mark == Mark::bars ? 1 : 0.3);
  std::string dashes;
  for (const double length : dashes_of(entry)) dashes += fmt::format("{} ", 2 * length);
  return fmt::format(R"(<path d="M0 6h28" stroke="currentcolor" stroke-width="2" stroke-dasharray="{}"/>)",
                     dashes);
}

std::string figure_markup(const Figure& figure) {
  std::string html = fmt::format(
      "<figure id=\"{}\" class=\"{}\">\n<header>{}</header>\n<div class=\"panels\" style=\"--columns:{}\">\n",
      markup_escaped(figure.name), figure.panels.size() > 1 ? "wide" : "narrow", element("h3", figure.title),
      columns_of(figure));
  for (const Panel& panel : figure.panels) {
    html += "<div class=\"panel\">" + element("h4", panel.title) + "<div class=\"plot\"></div></div>\n";
  }
  html += "</div>\n<div class=\"legend\">";
  for (const Series& entry : legend_of(figure)) {
    html += fmt::format(
        R"(<button aria-pressed="true"><svg width="28" height="12" color="{}">{}</svg>{}</button>)",
        hex(series_colour(entry.colour)), swatch(entry), markup_escaped(entry.name));
  }
  return html + "</div>\n<figcaption>" + elements("p", figure.notes, "note") + element("p", figure.caption) +
         "</figcaption>\n</figure>\n";
}

std::string section(std::string_view title, const std::string& body) {
  return body.empty() ? "" : "<section>" + element("h2", title) + body + "</section>\n";
}

}  // namespace

std::string render_page(const Document& document) {
  // The policy keeps the page from ever reaching the network. plotly.js compiles its WebGL code with eval.
  std::string html = fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data: blob:;
 script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
{}<style>
{}</style>
</head>
<body>
<main>
)",
                                 element("title", document.title), page_style());
  html += element("h1", document.title) + element("p", document.subtitle, "subtitle");
  if (!document.findings.empty())
    html += "<ul class=\"findings\">\n" + elements("li", document.findings) + "</ul>\n";
  html += table(document.numbers) + "<div class=\"figures\">\n";
  for (const Figure& figure : document.figures) html += figure_markup(figure);
  html += "</div>\n" + section("Settings", table(document.settings));
  html += section("To reproduce", elements("pre", document.commands)) + "</main>\n";
  if (!document.figures.empty()) {
    html += "<script id=\"data\" type=\"application/json\">" + page_data(document.figures) + "</script>\n";
    html.append("<script>").append(plotly_library()).append("</script>\n");
    html.append("<script>").append(page_script()).append("</script>\n");
  }
  return html + "</body>\n</html>\n";
}

}  // namespace lossland::figures
