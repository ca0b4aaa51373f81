# shellcheck shell=bash
# Puts the stored results of scripts/compare into the docs.

# publish_results RESULTS DOCS SECTION...: in DOCS/performance.md, replaces what stands between
# "<!-- compare SECTION -->" and "<!-- end -->", and copies the plots that it shows.
publish_results() {
  local results=$1 docs=$2 page section plot published=0
  for section in "${@:3}"; do
    page=$docs/performance.md
    [[ $section != rails ]] || page=$docs/rails.md
    if [[ ! -s $results/$section.md ]]; then
      echo "$section: left as it is, for $results has no results" >&2
    elif ! grep -qxF "<!-- compare $section -->" "$page"; then
      echo "$section: $page has no line <!-- compare $section -->" >&2
    else
      replace_block "$section" "$results/$section.md" <"$page" >"$results/page.tmp"
      mv "$results/page.tmp" "$page"
      while read -r plot; do
        cp "$results/$plot" "$docs/plots/"
      done < <(grep -oE '[a-z0-9-]+\.svg' "$results/$section.md")
      published=$((published + 1))
    fi
  done
  ((published > 0))
}

# The page has headings of its own, and keeps the plots in a folder.
replace_block() {
  awk -v start="<!-- compare $1 -->" '
    FILENAME != "-" {
      gsub(/\]\(/, "](plots/")
      if (!/^## / && (block != "" || NF > 0)) block = block $0 "\n"
      next
    }
    $0 == "<!-- end -->" { inside = 0 }
    !inside
    $0 == start { printf "\n%s\n", block; inside = 1 }' "$2" -
}
