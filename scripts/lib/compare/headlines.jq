# The input is an array of {section, line}, with every line of the full tables.
include "markdown";

def without_quartiles: gsub(" \\([0-9.]+–[0-9.]+\\)"; "");
def rows($section):
  [.[] | select(.section == $section).line | select(test("^\\| (?!---)"))
   | without_quartiles | .[2:-2] | split(" | ")];

# A program's two sizes share a row. A caption is "PROGRAM, SIZE, SETTINGS".
def applications:
  rows("programs") as [$titles] | (rows("programs")[1:] | map(.[0] |= (split(", ") | del(.[1]) | join(", ")))) as $rows
  | (["small input / larger input"] + $titles[1:] | header),
    (($rows | map(.[0]) | distinct[]) as $name
     | [$name] + ($rows | map(select(.[0] == $name)[1:]) | transpose | map(join(" / "))) | line);

# The rows are chosen by their captions, whatever their figures. Near and far cores share a row.
def chosen($section; $where; $captions):
  rows($section) as $rows | $captions[] as $caption
  | [("", ", near", ", far") as $cores | first($rows[] | select(.[0] == $caption + $cores))
     | {cores: $cores[2:], ours: .[1], ratio: .[-1]}]
  | select(length > 0)
  | ["\($where), \($caption)", (map(.cores) | join(" / ")), (map(.ours) | join(" / ")),
     (map(.ratio | sub(" of .*"; "")) | join(" / ")), (.[0].ratio | sub(".* of "; ""))] | line;

def messages:
  (["", "cores", "netshm", "ratio", "to"] | header),
  chosen("on-node"; "within a host"; ["8 B latency", "4 KiB latency", "8 B rate", "1 MiB bandwidth"]),
  chosen("off-node"; "between hosts"; ["8 B latency", "64 KiB latency", "8 B rate", "1 MiB bandwidth",
    "128 KiB send to a rank that computes", "64 of 8 B whose sender then computes"]),
  chosen("loss"; "with 1% loss"; ["8 B mean latency", "1 MiB bandwidth"]);
