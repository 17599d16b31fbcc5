# Prints "VERDICT PROGRAM SUITE.CASE" for each test case in JUnit XML files.

function attribute(name) {
  if (!match($0, " " name "=\"[^\"]*\"")) return ""
  return substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 4)
}

function flush() {
  if (id != "") print verdict, id
  id = ""
}

/<testcase / {
  flush()
  program = FILENAME
  sub(/.*\/testlogs\//, "", program)
  sub(/\/(shard_[^\/]*\/)?test\.xml$/, "", program)
  id = program " " attribute("classname") "." attribute("name")
  verdict = / result="(skipped|suppressed)"/ ? "skipped" : "passed"
}
id != "" && /<(failure|error)[ >]/ { verdict = "failed" }
END { flush() }
