# Markdown from the JSON of netshm bench. Ours is the first contender, so a metric's ratio is ours
# divided by that contender's.

def figure:
  if . == null then "-"
  elif . == 0 or . >= 100 then round | tostring
  else pow(10; 2 - (log10 | floor)) as $scale | . * $scale | round / $scale | tostring
  end;

def size_name:
  if . >= 1048576 and . % 1048576 == 0 then "\(. / 1048576) MiB"
  elif . >= 1024 and . % 1024 == 0 then "\(. / 1024) KiB"
  else "\(.) B"
  end;

def line: "| \(join(" | ")) |";
def header: line, (["---"] + (.[1:] | map("---:")) | line);
def distinct: reduce .[] as $each ([]; if index([$each]) then . else . + [$each] end);
def title: [.operation, .test] | map(select(. != "")) | join(" ");
def metric($name): first(.metrics[] | select(.name == $name)) // {};

# The summary of a metric's rounds, or of its turns on "near" or "far" cores.
def summary($name; $cores): metric($name) | {unit} + if $cores then .[$cores] // {} else . end;

def spread($divisor):
  map(. / $divisor | figure)? // [] | if .[0] == .[1] then "" else " (\(join("–")))" end;

def cell($name; $cores):
  if .status == "failed" then "failed"
  else summary($name; $cores)
    | (if .unit == "ns" and .value >= 1e6 then [1e6, " ms"]
       elif .unit == "ns" and .value >= 1e3 then [1e3, " µs"]
       elif .unit == "GB/s" and .value < 0.1 then [1e-3, " MB/s"]
       elif .unit | IN("count", "Jain", "share", "times") then [1, ""]
       else [1, " \(.unit)"] end) as [$divisor, $unit]
    | if .value then (.value / $divisor | figure) + $unit + (.spread | spread($divisor))
      else "-" end
  end;

def is_a_speed: .unit | IN("M/s", "GB/s");
def is_netshm: .path != "" or (.entry | IN("net;shm", "net"));
def is_behind: .ratio and (if is_a_speed then .ratio < 0.95 else .ratio > 1.05 end);

# Of one point's results: the summary of the contender $peer, or of the "best" or the "worst".
def rival($name; $cores; $peer):
  [.[1:][] | select(($peer | IN("best", "worst")) or .contender == $peer)
   | summary($name; $cores) + {contender, foreign: ($peer != "worst" and (is_netshm | not))} | select(.ratio)]
  | (if $peer == "worst" then max_by(if is_a_speed then .ratio else -.ratio end)
     else min_by(if is_a_speed then .ratio else -.ratio end) end) // {};

# A loss to other software is bold.
def ratio_cell:
  if .ratio then
    (if .foreign and is_behind then "**" else "" end) as $mark
    | "\($mark)\(.ratio | figure)\($mark)\(.ratio_spread | spread(1)) of \(.contender)"
  else "" end;

# scripts/compare takes such lines out of the Markdown.
def target_line($caption; $target):
  ($target | capture("at (?<relation>\\w+) (?<bound>[0-9.]+)")) as {$relation, $bound}
  | ($bound | tonumber) as $bound
  | "target: \($caption): \(figure), for \($target): "
    + if . == null then "no figure"
      elif (if $relation == "most" then . <= $bound else . >= $bound end) then "met"
      else "missed" end;

def table_header($title): [$title] + ([.results[].contender] | distinct) + ["ratio"] | header;

# $point is a title, with "@SIZE" if the title has several sizes. $target is empty, or such as
# "at most 64" for our own figure, "of UCX" for a ratio, or "at least 1.5 of UCX" for both.
def table_row($caption; $point; $name; $target; $cores):
  [.results[] | select($point == title or $point == "\(title)@\(.size)")]
  | ($caption + if $cores then ", \($cores)" else "" end) as $caption
  | (($target | capture("of (?<peer>.*)").peer) // null) as $peer
  | (if $peer then rival($name; $cores; $peer) else {} end) as $rival
  | (.[0] | summary($name; $cores).value) as $ours
  | (select($ours or ($cores | not))
     | [$caption] + map(cell($name; $cores)) + [$rival | ratio_cell] | line),
    (if $peer then $rival.ratio else $ours end | target_line($caption; $target));

# The hand-off of a cache line, and how often the cores were near and far.
def handoff_line:
  [("near", "far") as $cores | [.results[] | select(.with_first).metrics[0][$cores] | values]
   | select(length > 0) | "\(map(.handoff) | sort | .[length / 2 | floor] | figure) ns between \($cores) cores"]
  | select(length > 0) | "", "A bare cache line took \(join(", and ")).";

# For each title of a sweep, the sizes at which the best other contender is ahead. One that ran in
# other processes is compared at the distance between the cores at which it had more turns.
def sweep_rows($where):
  . as $report
  | ([.results[] | title] | distinct[]) as $title
  | [[$report.results[] | select(title == $title)] | group_by(.size)[]
     | .[0].size as $size
     | [.[1:][] | .with_first as $paired | .metrics[0] | values
        | if $paired then . else {unit} + ([.near, .far | select(.ratio)] | max_by(.turns) // {}) end
        | select(is_behind)]
     | min_by(if is_a_speed then .ratio else -.ratio end) | values
     | "\($size | size_name) (\(.ratio | figure))"]
  | ["\($title) \($where)", if length > 0 then join(", ") else "none" end] | line;

# A summary of `netshm compare`, or one like it.
def bold_if_slower:
  (if .value > 1.05 then "**" else "" end) as $mark | "\($mark)\(.value | figure)\($mark)\(.spread | spread(1))";

def quantile($share):
  sort | ((length - 1) * $share) as $at | ($at | floor) as $below
  | .[$below] + ((.[$below + 1] // .[$below]) - .[$below]) * ($at - $below);

# Of the turns of one MPI on one pattern.
def pattern_summary:
  [("netshm", "own") as $transport | map(select(.transport == $transport).time)]
  | (transpose | map(.[0] / .[1])) as $ratios
  | {time: (.[0] | quantile(0.5)), value: ($ratios | quantile(0.5)),
     spread: [$ratios | quantile(0.25, 0.75)]};

# $means has the bound of each MPI's geometric mean.
def pattern_table($own; $means):
  . as $turns | ($means | keys_unsorted) as $mpis
  | [map({name, size}) | distinct[] | . as {$name, $size}
     | .each = [$mpis[] as $mpi | $turns | map(select([.mpi, .name, .size] == [$mpi, $name, $size]))
                | pattern_summary]] as $rows
  | [range($mpis | length) as $i | $rows | map(.each[$i].value | log) | add / length | exp] as $mean
  | (["pattern"] + [$mpis[] | "µs under \(.)", "over its own \($own)"] | header),
    ($rows[] | ["\(.name), \(.size | size_name)"] + [.each[] | (.time | figure), bold_if_slower] | line),
    (["geometric mean"] + [$mean[] | "", figure] | line),
    (range($mpis | length) as $i | $mpis[$i] as $mpi
     | ($mean[$i] | target_line("\($mpi), the geometric mean"; "at most \($means[$mpi])")),
       ($rows | map(.each[$i].value) | max
        | target_line("\($mpi), the worst"; "at most 1.15")));

def machine: "\(.processor), Linux \(.kernel), libfabric \(.libfabric), \(.date[:10]).";
