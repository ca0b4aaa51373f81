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
def contenders: [.results[].contender | "`\(.)`"] | distinct;

def cell($name):
  if .status == "failed" then "failed"
  else metric($name) | .value as $value | ($value | figure)
    + (if $value == null or (.unit | IN("count", "Jain", "share")) then "" else " \(.unit)" end)
  end;

# Of one point's results: our least favourable ratio to $peer, or to any peer if that is "best".
# For "worst" it is our most favourable ratio to any peer.
def ratio($name; $peer; $relation):
  [.[1:][] | select(($peer | IN("best", "worst")) or .contender == $peer) | metric($name).ratio | values]
  | if ($relation == "at most") != ($peer == "worst") then max else min end;

def verdict($relation; $bound):
  if . == null then "no figure"
  elif (if $relation == "at most" then . <= $bound else . >= $bound end) then "met"
  else "**missed**"
  end;

def target_header($title): [$title] + contenders + ["ratio", "target", ""] | header;

# $point is a title, with "@SIZE" if the title has several sizes. $target is empty, or such as
# "at most 64" for our own figure, or "at least 1.5 of UCX" for a ratio.
def target_row($caption; $point; $name; $target):
  [.results[] | select($point == title or $point == "\(title)@\(.size)")]
  | [$caption] + map(cell($name))
    + ((($target | capture("(?<relation>at \\w+) (?<bound>[0-9.]+)( of (?<peer>.*))?")) as $goal
       | (if $goal.peer then ratio($name; $goal.peer; $goal.relation) else null end) as $ratio
       | [($ratio | figure), $target,
          (if $goal.peer then $ratio else .[0] | metric($name).value end
           | verdict($goal.relation; $goal.bound | tonumber))])
       // ["", "", ""])
  | line;

# A table for each title, with a row for each size. We may be $slack behind the best peer.
def sweep_tables($slack):
  . as $report
  | ([.results[] | title] | distinct[]) as $title
  | ($title | endswith("latency")) as $latency
  | (if $latency then ["median", "at most", 1 + $slack] else ["bandwidth", "at least", 1 - $slack] end)
      as [$name, $relation, $bound]
  | "",
    ([$title + (if $latency then " (p99)" else "" end)] + contenders
     + ["ratio to the best", "\($relation) \($bound)"] | header),
    ([$report.results[] | select(title == $title)] | group_by(.size)[]
     | ratio($name; "best"; $relation) as $ratio
     | [.[0].size | size_name]
       + map(cell($name) + (metric("p99").value | if . then " (\(figure))" else "" end))
       + [($ratio | figure), ($ratio | verdict($relation; $bound))]
     | line);

def machine: "\(.processor), Linux \(.kernel), libfabric \(.libfabric), \(.date).";
