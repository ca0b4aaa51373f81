# shellcheck shell=bash
# Puts the stored results of scripts/compare into the docs.

# publish_results RESULTS ROOT SECTION...: in the README and the pages under ROOT/docs, replaces what
# stands between "<!-- compare SECTION -->" and "<!-- end -->", and copies the plots that it shows.
publish_results() {
  local results=$1 root=$2 pages page section plot published=0
  for section in "${@:3}"; do
    mapfile -t pages < <(grep -rlxF "<!-- compare $section -->" "$root/README.md" "$root/docs")
    if [[ ! -s $results/$section.md ]]; then
      echo "$section: left as it is, for $results has no results" >&2
    elif ((${#pages[@]} == 0)); then
      echo "$section: no page has a line <!-- compare $section -->" >&2
    else
      for page in "${pages[@]}"; do
        replace_block "$section" "$results/$section.md" <"$page" >"$results/page.tmp"
        mv "$results/page.tmp" "$page"
      done
      while read -r plot; do
        cp "$results/$plot" "$root/docs/results/"
      done < <(grep -oE '[a-z0-9-]+\.svg' "$results/$section.md")
      published=$((published + 1))
    fi
  done
  ((published > 0))
}

# The page has headings of its own.
replace_block() {
  awk -v start="<!-- compare $1 -->" '
    FILENAME != "-" {
      if (!/^## / && (block != "" || NF > 0)) block = block $0 "\n"
      next
    }
    $0 == "<!-- end -->" { inside = 0 }
    !inside
    $0 == start { printf "\n%s\n", block; inside = 1 }' "$2" -
}

# write_headlines RESULTS SECTION...: the short tables of the README and docs/performance.md, as the
# sections "applications" and "messages". They are cut from the full tables, so the two cannot differ.
write_headlines() {
  local name section
  for name in applications messages; do
    for section in "${@:2}"; do
      jq -R --arg section "$section" '{$section, line: .}' "$1/$section.md"
    done | jq -rs -L "$(dirname "${BASH_SOURCE[0]}")" "include \"headlines\"; $name" >"$1/$name.md"
  done
}
